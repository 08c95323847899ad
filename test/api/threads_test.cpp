// Threads, and the locks of backends and allocators.

#include <atomic>
#include <latch>
#include <thread>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

using Threads = WithMock;

TEST_F(Threads, BackendMayAllocateAndFreeWhileCachedBlocksAreFreed) {
  const auto churn = [] { std::vector<char>(1 << 20).swap(*std::make_unique<std::vector<char>>(1 << 18)); };
  mock.on_pin = [&](const MockBackend::Pin&) { return churn(), 0; };
  mock.on_unpin = churn;
  const auto send_and_free = [&] {
    constexpr size_t kBlock = 40 << 20;  // glibc always returns this much to the kernel
    const std::unique_ptr<void, void (*)(void*)> block(std::malloc(kBlock), std::free);
    cache.acquire({block.get(), 1 << 16}, kWrite).reset();
  };
  {
    const std::jthread other = meanwhile(send_and_free);
    for (int i = 0; i < 100; ++i) send_and_free();
  }
  EXPECT_EQ(cache.stats().hits, 0U) << "a freed block's registration was used again";
  // A sanitizer's allocator holds freed blocks back.
  EXPECT_TRUE(SANITIZED || mock.live() == 0) << "a freed block stayed pinned";
}

// The lock stands for an allocator's too, which purges pages while it holds it.
TEST_F(Threads, BackendMayTakeALockThatIsHeldAcrossAnUnmap) {
  std::mutex lock;
  const Pages theirs(4);
  const Pages ours(4);
  const auto purge = [&] {
    const std::lock_guard held(lock);
    EXPECT_EQ(mmap(theirs.at(), kPage, kReadWrite, kAnonymous | MAP_FIXED, -1, 0), theirs.at());
    inline_syscall(SYS_madvise, theirs.at(1), kPage, MADV_DONTNEED);
  };
  mock.on_pin = [&](const MockBackend::Pin&) { return purge(), 0; };
  mock.on_unpin = purge;
  {
    const std::jthread other = meanwhile([&] {
      cache.acquire(theirs.span(1, 3), kWrite).reset();
      purge();
    });
    for (int i = 0; i < 300; ++i) {
      cache.acquire(ours.all(), kWrite).reset();
      ours.discard(0);
    }
  }
  cache.flush();
  EXPECT_GE(mock.pins(), 300U);
}

TEST_F(Threads, HitsGoOnWhileAMissBlocksInTheBackend) {
  const Pages pages(8);
  hits(cache, pages.span(0));
  std::latch blocked(1);
  std::latch go_on(1);
  mock.on_pin = [&](const MockBackend::Pin& pin) {
    if (pin.address != pages.at(4)) return 0;
    blocked.count_down();
    go_on.wait();
    return 0;
  };
  const std::jthread slow([&] { cache.acquire(pages.span(4), kWrite).reset(); });
  blocked.wait();
  EXPECT_TRUE(hits(cache, pages.span(0)));
  EXPECT_FALSE(hits(cache, pages.span(2)));
  go_on.count_down();
}

TEST_F(Threads, HeldRegionIsNeverUnpinnedUnderAHit) {
  const Pages pages(16);
  const auto use = [&] {
    for (size_t page = 0; page < 16; page += 2) {
      const Registration held = cache.acquire(pages.span(page), kWrite);
      EXPECT_EQ(mock.behind(held.handle()).address, pages.at(page));
    }
  };
  const std::array users{meanwhile(use), meanwhile(use)};
  while (cache.stats().hits < 5'000 || mock.pins() < 2'000) {
    pages.discard(0, 8);
    pindown_evict(cache.get());
    cache.flush(pages.span(14));
  }
}

// In a child, where no earlier test can have made the monitor strict.
TEST_F(Threads, DefaultMonitorHitsOnTheFastPathWhileOtherThreadsChangeMemoryAndExit) {
  in_child([] {
    RealPins channel;
    Cache real(channel.backend());
    const Pages steady(2);
    const Pages changing(2);
    {
      const std::jthread hitter = meanwhile([&] { EXPECT_TRUE(sends_fresh(real, channel, steady.all())); });
      for (int round = 0; round < 100; ++round) {
        std::jthread([&] {
          EXPECT_TRUE(sends_fresh(real, channel, changing.all()));
          changing.discard(round % 2);
        }).join();
      }
      ASSERT_TRUE(eventually([&] { return real.stats().hits > 100; }));
    }
    EXPECT_EQ(real.stats().invalidations, 100U);
    EXPECT_TRUE(pindown_doubt() == nullptr || kThreadSanitizer) << pindown_doubt();
  });
}

TEST_F(Threads, CachesComeAndGoWhileOthersMapAndUnmap) {
  const Pages shared(4);
  const std::jthread mapper = meanwhile([&] {
    const Pages own(4);
    cache.acquire(own.all(), kWrite).reset();
    shared.discard(1);
  });
  MockBackend brief_mock;
  for (int i = 0; i < 300; ++i) Cache(brief_mock.backend()).acquire(shared.all(), kWrite).reset();
  EXPECT_EQ(brief_mock.pins(), 300U);
}

TEST_F(Threads, MoreThreadsThanHaveCountersAllHit) {
  constexpr int kThreads = 600;
  const Pages pages(1);
  hits(cache, pages.all());
  std::latch all_hold(kThreads);
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const Registration held = cache.acquire(pages.all(), kWrite);
      all_hold.arrive_and_wait();
    });
  }
  threads.clear();
  EXPECT_EQ(cache.stats().hits, kThreads);
  cache.flush();
  EXPECT_EQ(mock.live(), 0U);
}

}  // namespace
}  // namespace pindown::test
