// A cache at its limits refuses no work that fits, and starves nobody.
#include <sys/resource.h>

#include <latch>
#include <pindown/space.hpp>

#include "support/mock_backend.hpp"
#include "support/soft_pin_limit.hpp"

namespace pindown::test {
namespace {

class Pressure : public testing::Test {
 protected:
  static constexpr size_t kUnit = 1 << 20;
  [[nodiscard]] std::span<char> units(size_t first, size_t count = 1) const {
    return pages.all().subspan(first * kUnit, count * kUnit);
  }
  static int status_of(Cache& in, Bytes bytes) {
    std::error_code error;
    std::ignore = in.acquire(bytes, kWrite, error);
    return -error.value();
  }

  const Pages pages{32 * kUnit / kPage};
  MockBackend mock;
  Cache cache{mock.backend(), {.max_bytes = 8 * kUnit}};
};

TEST_F(Pressure, ThreadsThatWantOneRegistrationShareIt) {
  constexpr int kThreads = 4;
  hits(cache, units(16, 7));  // the first has to evict this, and the others arrive meanwhile
  mock.on_unpin = [] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  mock.on_pin = [&](const MockBackend::Pin&) { return mock.on_unpin(), 0; };
  std::latch start(kThreads);
  std::latch end(kThreads);
  std::vector<std::jthread> threads(kThreads);
  std::ranges::generate(threads, [&] {
    return std::jthread([&] {
      start.arrive_and_wait();
      std::error_code error;
      const Registration held = cache.acquire(units(0, 5), kWrite, error);
      EXPECT_FALSE(error) << pindown_last_error();
      end.arrive_and_wait();
    });
  });
  threads.clear();
  EXPECT_EQ(mock.pins(), 2U);
}

TEST_F(Pressure, SmallHoldDoesNotKeepALargeRegionPinned) {
  hits(cache, units(0, 6));
  EXPECT_EQ(cache.lookup(units(1).first(64), kWrite).handle(), cache.lookup(units(0, 6), kWrite).handle());
  const Registration header = cache.acquire(units(1).first(64), kWrite);
  EXPECT_TRUE(hits(cache, units(0, 6)));
  EXPECT_EQ(status_of(cache, units(8, 7)), 0) << pindown_last_error();
}

TEST_F(Pressure, SmallRequestsInALargeRegionSeldomMiss) {
  hits(cache, units(0, 4));
  for (size_t page = 0; page < 4 * kUnit / kPage; ++page) hits(cache, pages.span(page));
  EXPECT_LE(mock.pins(), 1U + 33);
  cache.flush();
  const Registration pool = cache.acquire(units(0, 4), kWrite);
  EXPECT_EQ(cache.acquire(pages.span(7), kWrite).handle(), pool.handle()) << "it is held anyway";
}

TEST_F(Pressure, SmallRequestInALargeRegionIsServedBesideABadPage) {
  hits(cache, units(0, 4));
  mock.on_pin = [](const MockBackend::Pin& pin) { return pin.length > kPage ? -EFAULT : 0; };
  EXPECT_EQ(status_of(cache, pages.span(300)), 0);
}

TEST_F(Pressure, ReadOnlyBufferKeepsToAHardLimit) {
  const Pages constant(2 * kUnit / kPage, PROT_READ);
  hits(cache, units(0, 8));
  hits(cache, constant.all(), kRead);
  EXPECT_EQ(mock.peak_bytes(), 8 * kUnit);
}

TEST_F(Pressure, PinThatFailsWakesThoseWhoseRoomItHad) {
  const int fd = cache.fd();
  mock.on_pin = [&](const MockBackend::Pin&) {
    std::jthread([&] { EXPECT_EQ(status_of(cache, units(8, 4)), -ENOMEM); }).join();
    return -EIO;
  };
  EXPECT_EQ(status_of(cache, units(0, 6)), -EIO);
  EXPECT_TRUE(readable(fd));
}

TEST_F(Pressure, RequestThatTheBackendRefusesEvictsNothing) {
  mock.on_pin = [&](const MockBackend::Pin& pin) {
    return pin.address + pin.length > units(23).data() ? -EFAULT : 0;
  };
  for (const int flags : {0, int{PINDOWN_SOFT_BUDGET}}) {
    Cache full(mock.backend(), {.flags = static_cast<uint32_t>(flags), .max_bytes = 8 * kUnit});
    for (size_t unit = 0; unit < 8; ++unit) hits(full, units(2 * unit));
    for (const int protection : {PROT_READ, PROT_NONE, -1}) {
      const std::span bad = units(23);
      ASSERT_EQ(protection < 0 ? munmap(bad.data(), kUnit) : mprotect(bad.data(), kUnit, protection), 0);
      EXPECT_EQ(status_of(full, units(16, 8)), -EFAULT);
      EXPECT_EQ(full.stats().regions, 8U) << protection;
    }
    ASSERT_NE(mmap(units(23).data(), kUnit, kReadWrite, kAnonymous | MAP_FIXED, -1, 0), MAP_FAILED);
  }
}

TEST_F(Pressure, NothingIsEvictedIfHeldRegionsAlonePassTheSystemsLimit) {
  const SoftPinLimit limit(6 * kUnit);
  pindown_backend backend = mock.backend();
  backend.flags |= PINDOWN_BACKEND_LOCKS_MEMORY;
  mock.on_pin = [&](const MockBackend::Pin& pin) {
    return mock.bytes() + pin.length > 8 * kUnit ? -ENOMEM : 0;
  };
  Cache limited(backend, {.max_bytes = PINDOWN_UNLIMITED});
  hits(limited, units(0, 5));
  const Registration held = limited.acquire(units(0, 5), kWrite);
  hits(limited, units(8));
  EXPECT_EQ(status_of(limited, units(16, 4)), -ENOMEM);
  limit.set(3 * kUnit);
  EXPECT_EQ(status_of(limited, units(16, 5)), -E2BIG);
  EXPECT_EQ(limited.stats().evictions, 0U);
}

TEST_F(Pressure, IdleRegionGivesUpItsRecordWhenThereIsNoMemory) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer needs more addresses as it goes";
  const Pages many(60'000);
  in_child([&] {
    Cache bare(plain_backend(
        nullptr, [](void*, void*, size_t, uint64_t, unsigned, void**) { return 0; }, [](void*, void*) {}));
    hits(bare, many.span(0));
    allow_addresses(kUnit);
    for (size_t page = 0; page < 60'000; page += 2) ASSERT_EQ(status_of(bare, many.span(page)), 0);
    EXPECT_GT(bare.stats().evictions, 0U);
  });
}

TEST_F(Pressure, NeverDiffersFromNotNowAndTheDescriptorTellsOfRoom) {
  const int fd = cache.fd();
  EXPECT_TRUE(refused(status_of(cache, units(0, 9)), E2BIG, "never"));
  hits(cache, units(0, 6));
  Registration held = cache.acquire(units(0, 6), kWrite);
  Registration again = held.share();
  EXPECT_TRUE(refused(status_of(cache, units(8, 4)), ENOMEM, "in use"));
  EXPECT_FALSE(readable(fd));
  again.reset();
  cache.progress();
  EXPECT_EQ(status_of(cache, units(8, 4)), -ENOMEM);
  held.reset();
  EXPECT_TRUE(readable(fd));
  cache.progress();
  EXPECT_FALSE(readable(fd));
  EXPECT_EQ(status_of(cache, units(8, 4)), 0);
}

// Each miss ends only once the next has begun, or none comes.
TEST_F(Pressure, SlotIsAddedBesideEndlessMisses) {
  std::atomic<size_t> begun = 0;
  mock.on_pin = [&](const MockBackend::Pin&) {
    for (size_t own = ++begun, tries = 0; begun == own && tries < 200; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return 0;
  };
  Space space(mock.backend());
  space.add_slot(0, units(0));
  const auto miss = [&] {
    pindown_region* region = nullptr;
    EXPECT_EQ(pindown_space_acquire_exact(space.get(), 0, 1, 0, &region), 0);
    pindown_release(pindown_space_cache(space.get()), region);
  };
  std::atomic<bool> is_added = false;
  std::jthread adder;
  const std::array missers{meanwhile(miss), meanwhile(miss), meanwhile(miss)};
  ASSERT_TRUE(eventually([&] { return begun > 3; }));
  adder = std::jthread([&] { space.add_slot(kUnit, units(1)), is_added = true; });
  EXPECT_TRUE(eventually([&] { return is_added.load(); }));
}

TEST_F(Pressure, SlotsOnTheSamePagesHitAndDrainApart) {
  constexpr size_t kSlots = 3'000;
  Space space(mock.backend(), {.max_bytes = PINDOWN_UNLIMITED});
  std::vector<Registration> held(kSlots);
  for (size_t slot = 0; slot < kSlots; ++slot) {
    space.add_slot(slot * kUnit, pages.span(0, 2));
    held[slot] = space.acquire(slot * kUnit, kPage, kWrite);
  }
  size_t drained = 0;
  for (size_t slot = 0; slot < kSlots; ++slot) {
    ASSERT_EQ(space.acquire(slot * kUnit, 1, kWrite).handle(), held[slot].handle());
    ASSERT_EQ(pindown_space_drain_slot(
                  space.get(), slot * kUnit, [](void* count) { ++*static_cast<size_t*>(count); }, &drained),
              0);
  }
  for (size_t slot = 0; slot < kSlots; ++slot) {
    ASSERT_EQ(drained, slot);
    held[slot * 7 % kSlots].reset();
  }
  EXPECT_EQ(drained, kSlots);
}

TEST_F(Pressure, BudgetFollowsTheLimitUpAndDown) {
  const SoftPinLimit limit(3 * kPage);
  Cache automatic(mock.backend());
  limit.set(6 * kUnit);
  EXPECT_TRUE(kept(automatic, units(0)));
  for (size_t unit = 2; unit < 12; unit += 2) hits(automatic, units(unit));
  EXPECT_EQ(mock.live(), 6U);
  limit.set(3 * kUnit);
  automatic.progress();
  EXPECT_EQ(mock.live(), 3U);
}

TEST_F(Pressure, BusyRankBorrowsWhatTheNodeHasToSpare) {
  const size_t half = Cache(mock.backend()).stats().max_bytes;
  if (half < 1024 * kUnit) GTEST_SKIP() << "the limit on locked memory is far below the node's";
  Cache rank(mock.backend(), {.local_ranks = half / kUnit});
  EXPECT_TRUE(kept(rank, units(0, 16)));
  EXPECT_LE(rank.stats().max_bytes, half);
}

TEST_F(Pressure, HugePageCountsForWhatTheKernelCharges) {
  const std::string said = in_child([&] {
    become_unprivileged(8 * kUnit);
    char* huge = pages.at() + (-reinterpret_cast<uintptr_t>(pages.at()) & (2 * kUnit - 1));
    madvise(huge, 16 * kUnit, MADV_HUGEPAGE);
    std::fill_n(huge, 16 * kUnit, 1);
    Uring uring;
    Cache rank(uring, {.local_ranks = 2});
    const size_t before = status_bytes("VmPin");
    const Registration held = rank.acquire({huge, kPage}, kWrite);
    if (status_bytes("VmPin") - before < 2 * kUnit) return void(std::fputs("plain", stderr));
    EXPECT_EQ(rank.stats().bytes, 2 * kUnit);
    EXPECT_TRUE(kept(rank, {huge + 8 * kPage, kPage}));
    hits(rank, {huge + 2 * kUnit, kPage});
    EXPECT_TRUE(eventually([&] { return status_bytes("VmPin") - before <= 3 * kUnit; }));
  });
  if (said == "plain") GTEST_SKIP() << "the kernel gave no transparent huge page";
}

}  // namespace
}  // namespace pindown::test
