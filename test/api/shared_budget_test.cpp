// Several caches in one process, under one budget and one pin limit.
#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

constexpr size_t kMiB = 1 << 20;
constexpr size_t kPinLimit = 8 * kMiB;

// Uses the pages in pieces of 1 MiB.
void fill(Cache& cache, loopback::Channel& channel, std::span<char> bytes) {
  madvise(bytes.data(), bytes.size(), MADV_NOHUGEPAGE);  // io_uring charges a huge page whole
  for (size_t at = 0; at < bytes.size(); at += kMiB) {
    EXPECT_TRUE(cache.acquire(bytes.subspan(at, kMiB), kWrite));
    EXPECT_TRUE(sends_fresh(cache, channel, bytes.subspan(at, kPage)));
  }
}

class TwoCaches : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (verbs() && !loopback::QueuePairs::open(1))
      GTEST_SKIP() << "it needs two RDMA devices, as the guest has";
  }
  // Runs the body as a user with a small pin limit, with two channels on different devices or rings.
  static void run(const std::function<void(loopback::Channel&, loopback::Channel&)>& body) {
    in_child([&] {
      become_unprivileged(kPinLimit);
      if (verbs()) {
        loopback::VerbsChannel one(loopback::QueuePairs::open(0).value());
        loopback::VerbsChannel other(loopback::QueuePairs::open(1).value());
        return body(one, other);
      }
      loopback::UringChannel one;
      loopback::UringChannel other;
      body(one, other);
    });
  }

 private:
  static bool verbs() { return std::string_view(GetParam()) == "verbs"; }
};

TEST_P(TwoCaches, IdleRegionsOfOneMakeRoomForTheOther) {
  run([](loopback::Channel& one, loopback::Channel& other) {
    Cache first(one.backend());
    Cache second(other.backend());
    const Pages pages(16 * kMiB / kPage);
    fill(first, one, pages.all().first(6 * kMiB));
    EXPECT_EQ(first.stats().regions, 6U) << "one cache alone may have the whole budget";
    fill(second, other, pages.all().subspan(8 * kMiB, 3 * kMiB));
    EXPECT_EQ(second.stats().regions, 3U);
    EXPECT_EQ(first.stats().regions, 3U);
    fill(first, one, pages.all().first(6 * kMiB));
  });
}

TEST_P(TwoCaches, SystemsLimitEvictsEvenFromACacheWithALimitOfItsOwn) {
  run([](loopback::Channel& one, loopback::Channel& other) {
    Cache first(one.backend(), {.max_bytes = 6 * kMiB});
    Cache second(other.backend());
    const Pages pages(16 * kMiB / kPage);
    fill(first, one, pages.all().first(6 * kMiB));
    madvise(pages.at(), pages.all().size(), MADV_NOHUGEPAGE);
    EXPECT_TRUE(second.acquire(pages.all().subspan(8 * kMiB, 3 * kMiB), kWrite));
    EXPECT_GT(first.stats().evictions, 0U);
  });
}

TEST_P(TwoCaches, RequestThatCanNeverFitEvictsFromNeither) {
  run([](loopback::Channel& one, loopback::Channel& other) {
    Cache first(one.backend());
    Cache second(other.backend());
    const Pages pages(16 * kMiB / kPage);
    fill(first, one, pages.all().first(2 * kMiB));
    fill(second, other, pages.all().first(2 * kMiB));
    pindown_region* region = nullptr;
    EXPECT_TRUE(refused(pindown_acquire(second.get(), pages.at(), 9 * kMiB, 0, &region), E2BIG, "never fit"));
    EXPECT_EQ(first.stats().regions + second.stats().regions, 4U);
  });
}

TEST_P(TwoCaches, RanksShareThePinLimitOnlyWhereTheKernelAddsThemUp) {
  run([](loopback::Channel& one, loopback::Channel& /*other*/) {
    const Stats stats = Cache(one.backend(), {.local_ranks = 4}).stats();
    const bool ring = one.name() == "io_uring";
    EXPECT_EQ(stats.max_bytes, kPinLimit / 4 * 3 / (ring ? 4 : 1));
    EXPECT_EQ(stats.max_regions, one.backend().max_regions / (ring ? 1 : 4));
  });
}

INSTANTIATE_TEST_SUITE_P(RealPins, TwoCaches, testing::Values("uring", "verbs"),
                         [](const auto& test) { return std::string(test.param); });

// The automatic budget is 96 pages.
class SharedBudget : public testing::Test {
 protected:
  static constexpr size_t kBudget = 96;

  static void run(const std::function<void()>& body) {
    in_child([&] {
      become_unprivileged(kBudget / 3 * 4 * kPage);
      body();
    });
  }
  static pindown_backend pooled(MockBackend& mock) {
    pindown_backend backend = mock.backend();
    backend.flags |= PINDOWN_BACKEND_UNPINS_ANYWHERE;
    return backend;
  }
  // Returns how many were hits.
  size_t use(Cache& cache, size_t first, size_t count) {
    size_t hit = 0;
    for (size_t i = first; i < first + count; ++i) hit += hits(cache, pages.span(2 * i)) ? 1 : 0;
    return hit;
  }

  const Pages pages{4'000};
  std::array<MockBackend, 2> mocks;
};

TEST_F(SharedBudget, BackendThatHasNotAllowedItIsNeverCalledForAnotherCache) {
  run([&] {
    Cache first(mocks[0].backend());
    use(first, 0, kBudget);
    mocks[0].on_unpin = [] { ADD_FAILURE() << "called from another cache"; };
    Cache second(pooled(mocks[1]));
    use(second, 0, kBudget);
    EXPECT_EQ(mocks[1].live(), kBudget / 2);
    mocks[1].on_pin = [](const MockBackend::Pin&) { return -ENOMEM; };
    pindown_region* region = nullptr;
    EXPECT_TRUE(refused(pindown_acquire(second.get(), pages.at(1'000), 1, 0, &region), ENOMEM,
                        "only they may unpin"));

    mocks[0].on_unpin = nullptr;
    use(first, kBudget - 1, 1);
    EXPECT_EQ(mocks[0].live(), kBudget / 2) << "its own next acquire brings it down to its part";
    EXPECT_EQ(first.stats().max_bytes, kBudget / 2 * kPage);
    { const Cache ended = std::move(second); }
    EXPECT_EQ(first.stats().max_bytes, kBudget * kPage);
  });
}

TEST_F(SharedBudget, CacheThatIsNotUsedKeepsOnlyItsReserve) {
  run([&] {
    Cache unused(pooled(mocks[0]));
    Cache busy(pooled(mocks[1]));
    use(unused, 0, kBudget);
    constexpr size_t kReserve = kBudget / 2 / 8;
    for (int round = 0; round < 5; ++round) use(busy, 0, kBudget - kReserve);
    EXPECT_EQ(use(busy, 0, kBudget - kReserve), kBudget - kReserve);
    EXPECT_EQ(mocks[0].live(), kReserve);
  });
}

TEST_F(SharedBudget, StreamThroughOneCacheLeavesAnothersHotSetAlone) {
  run([&] {
    Cache hot(pooled(mocks[0]));
    Cache stream(pooled(mocks[1]));
    for (const size_t count : {10, 40}) {
      use(hot, 0, count);
      for (size_t first = 0; first < 1'000; first += 20) {
        use(stream, first, 20);
        ASSERT_EQ(use(hot, 0, count), count);
        ASSERT_LE(mocks[0].live() + mocks[1].live(), kBudget);
      }
    }
  });
}

TEST_F(SharedBudget, LimitThatWasSetIsThatCachesOwn) {
  run([&] {
    Cache own(pooled(mocks[0]), {.max_bytes = 10 * kPage});
    Cache automatic(pooled(mocks[1]));
    use(own, 0, 20);
    use(automatic, 0, 5 * kBudget);
    EXPECT_EQ(mocks[0].live(), 10U);
    EXPECT_EQ(mocks[1].live(), kBudget);
  });
}

TEST_F(SharedBudget, RequestThatItsOwnCacheMustRefuseEvictsFromNoOther) {
  run([&] {
    Cache other(pooled(mocks[0]));
    Cache full(pooled(mocks[1]), {.max_regions = 1});
    const Registration held = full.acquire(pages.span(0), kWrite);
    use(other, 0, kBudget - 1);
    pindown_region* region = nullptr;
    EXPECT_TRUE(refused(pindown_acquire(full.get(), pages.at(2), 8 * kPage, 0, &region), ENOMEM, "REGIONS"));
    EXPECT_EQ(mocks[0].live(), kBudget - 1);
  });
}

TEST_F(SharedBudget, BackendWithNoSlotLeftEvictsFromNoOtherKind) {
  run([&] {
    Cache other(pooled(mocks[0]));
    use(other, 0, 10);
    Cache full(plain_backend(
        nullptr, [](auto...) { return -ENOSPC; }, [](auto...) {}));
    pindown_region* region = nullptr;
    EXPECT_EQ(pindown_acquire(full.get(), pages.at(), 1, 0, &region), -ENOSPC);
    EXPECT_EQ(mocks[0].live(), 10U);
  });
}

TEST_F(SharedBudget, PinIsTriedAgainIfAnotherCacheMadeRoomMeanwhile) {
  run([&] {
    Cache other(mocks[0].backend());
    Cache cache(mocks[1].backend());
    use(other, 0, 1);
    mocks[1].on_pin = [&](const MockBackend::Pin&) {
      if (mocks[0].live() == 0) return 0;
      std::jthread([&] { other.flush(); }).join();
      return -ENOMEM;
    };
    EXPECT_TRUE(cache.acquire(pages.span(0), kWrite));
  });
}

TEST_F(SharedBudget, RefusedPinWaitsForACacheThatIsBeingDestroyed) {
  run([&] {
    Cache ending(pooled(mocks[0]));
    Cache cache(pooled(mocks[1]));
    use(ending, 0, 1);
    std::atomic<bool> unpinning = false;
    std::atomic<bool> was_refused = false;
    mocks[0].on_unpin = [&] {
      unpinning = true;
      EXPECT_TRUE(eventually([&] { return was_refused.load(); }));
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    };
    mocks[1].on_pin = [&](const MockBackend::Pin&) {
      return mocks[0].live() == 0 ? 0 : (was_refused = true, -ENOMEM);
    };
    const std::jthread destroying([&] { const Cache ended = std::move(ending); });
    ASSERT_TRUE(eventually([&] { return unpinning.load(); }));
    EXPECT_TRUE(cache.acquire(pages.span(0), kWrite));
  });
}

TEST_F(SharedBudget, CacheShrinksThoughTheOtherCameDuringItsMiss) {
  run([&] {
    Cache first(mocks[0].backend());
    use(first, 0, kBudget - 1);
    std::optional<Cache> second;
    mocks[0].on_pin = [&](const MockBackend::Pin&) { return second.emplace(mocks[1].backend()), 0; };
    const Registration held = first.acquire(pages.span(1'000), kWrite);
    EXPECT_TRUE(hits(first, pages.span(1'000)));
    EXPECT_EQ(mocks[0].live(), kBudget / 2);
  });
}

TEST_F(SharedBudget, ChildStartsWithAllOfIt) {
  run([&] {
    Cache parents(pooled(mocks[0]));
    const Cache apart(mocks[0].backend());
    use(parents, 0, kBudget);
    in_child([&] {
      mocks[0].on_unpin = [] { ADD_FAILURE() << "the child unpinned its parent's region"; };
      Cache childs(pooled(mocks[1]));
      use(childs, 0, 2 * kBudget);
      EXPECT_EQ(mocks[1].live(), kBudget);
      use(parents, 0, 1);
      EXPECT_EQ(mocks[1].live(), kBudget - 1);
    });
  });
}

TEST_F(SharedBudget, CachesComeAndGoWhileOthersEvictFromThem) {
  run([&] {
    Cache steady(pooled(mocks[0]));
    size_t next = 0;
    const std::jthread evicting =
        meanwhile([&] { steady.acquire(pages.span(next++ % 500 * 2), kWrite).reset(); });
    for (int round = 0; round < 100; ++round) {
      {
        Cache brief(pooled(mocks[1]));
        for (size_t i = 0; i < kBudget; ++i) brief.acquire(pages.span(2 * i), kWrite).reset();
      }
      ASSERT_EQ(mocks[1].live(), 0U);
    }
  });
}

}  // namespace
}  // namespace pindown::test
