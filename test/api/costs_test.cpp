// What we cost the program, by counting calls and sleeps. The benchmarks have the times.
#include <fcntl.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <pindown/monitor.hpp>

#include "support/with_doubt.hpp"

namespace pindown::test {
namespace {

rusage own_usage() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage;
}

class Costs : public testing::Test {
 protected:
  MockBackend mock;
  Cache cache{mock.backend(), {PINDOWN_MONITOR_HYBRID, 0, PINDOWN_UNLIMITED}};
};

// The system tests also run this under other allocators, and beside other libraries' hooks.
TEST_F(Costs, WatchesAndHitsMakeNoSystemCall) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer makes calls of its own";
  in_child([&] {
    static std::array<char, 1 << 16> initialised{1};
    static constexpr std::array<char, 1 << 16> kConstant{1};
    const Pages older(1);
    Monitor monitor({PINDOWN_MONITOR_HYBRID});
    const Pages newer(1);
    const Pages reserved(2, PROT_NONE);
    mprotect(reserved.at(), kPage, kReadWrite);
    void* moved = mremap(mmap(nullptr, kPage, kReadWrite, kAnonymous, -1, 0), kPage, 1 << 20, MREMAP_MAYMOVE);
    const std::vector<char> small(100);
    const std::vector<char> large(40 << 20);
    const std::array<char, 100> automatic{};
    std::vector<char>(10'000).clear();  // so that the heap has room for the watches' records
    EXPECT_EQ(pindown_doubt(), nullptr);
    if (HasFailure()) return;

    allow_only({"exit_group", "brk", "mmap",
                "rt_sigprocmask"});  // the last three are the allocator's, and its hook's
    uint64_t cookie = 0;
    for (const Bytes bytes :
         {Bytes(older.all()), Bytes(newer.all()), Bytes(reserved.span(0)), Bytes(moved, 1 << 20),
          Bytes(small), Bytes(large), Bytes(automatic), Bytes(initialised), Bytes(kConstant)}) {
      monitor.watch(bytes, ++cookie);
      pindown_monitor_count(monitor.handle(), bytes.data(), bytes.size());
      monitor.unwatch(cookie);
    }
    _exit(0);
  });
}

TEST_F(Costs, ChangeMovesOnlyTheCountersThatItConcerns) {
  if (kThreadSanitizer) GTEST_SKIP() << "the backstop's reader moves every counter";
  const Pages arena(101);
  std::vector<std::unique_ptr<Monitor>> monitors(100);
  for (size_t i = 0; i < monitors.size(); ++i) {
    monitors[i] = std::make_unique<Monitor>(Options{PINDOWN_MONITOR_HYBRID});
    monitors[i]->watch(arena.span(i), 1);
  }
  for (const size_t page : {100, 7}) arena.discard(page);
  for (size_t i = 0; i < monitors.size(); ++i) EXPECT_EQ(monitors[i]->changed(), i == 7) << i;
}

// The other thread's acquires drain each change, at times before it has signalled the descriptor.
TEST_F(Costs, DescriptorIsNotLeftReadableWithNoWork) {
  const int fd = cache.fd();
  const Pages hot(1);
  std::atomic<int> turn = 0;  // odd while the other thread should hit
  std::atomic<int> seen = 0;
  const std::jthread other = meanwhile([&] {
    while ((seen = turn.load()) % 2 == 1) cache.acquire(hot.all(), kWrite).reset();
  });
  const auto next_turn = [&] {
    for (++turn; seen != turn;) std::this_thread::yield();
  };
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  for (int round = 0; round < 5000 && std::chrono::steady_clock::now() < deadline; ++round) {
    {
      const Pages cold(16);
      cache.acquire(cold.all(), kWrite).reset();
      next_turn();
    }
    next_turn();
    cache.progress();
    ASSERT_FALSE(readable(fd)) << "in round " << round;
  }
}

using CostsInDoubt = WithAndWithoutDoubt;

TEST_P(CostsInDoubt, CallsThatAHookSeesDoNotSleep) {
  with_mock([](Cache& cache) {
    const Pages pages(64);
    ASSERT_TRUE(kept(cache, pages.span(0)));
    const long before = own_usage().ru_nvcsw;
    for (int round = 0; round < 200; ++round) {
      inline_syscall(SYS_madvise, pages.at(1 + round % 60), kPage, MADV_DONTNEED);
      pages.unmap_and_refill(1 + round % 60);
    }
    EXPECT_LT(own_usage().ru_nvcsw - before, 20);
    EXPECT_TRUE(hits(cache, pages.span(0)));
  });
}

TEST_P(CostsInDoubt, ChangesThatTouchNoRegionEndNone) {
  with_mock([](Cache& cache) {
    constexpr size_t kRegions = 1000;
    const Pages pages(4 * kRegions);
    for (size_t i = 0; i < kRegions; ++i) cache.acquire(pages.span(4 * i), kWrite).reset();
    for (size_t i = 0; i < kRegions; ++i) pages.discard(i * 7 % kRegions * 4 + 1);
    for (size_t i = 0; i < kRegions; ++i) raw(SYS_madvise, pages.at(4 * i + 3), kPage, MADV_DONTNEED);
    EXPECT_EQ(cache.stats().invalidations, 0U);
  });
}

// To disarm the mapping would walk all of its page tables at each step.
TEST_P(CostsInDoubt, GrowthInPlaceKeepsItsRegions) {
  with_mock([](Cache& cache) {
    const Pages pages(100);
    mprotect(pages.at(1), 99 * kPage, PROT_NONE);  // so that nothing else takes the room
    for (size_t count = 1; count < 100; ++count) {
      ASSERT_TRUE(kept(cache, pages.span(count - 1)));
      munmap(pages.at(count), kPage);
      ASSERT_EQ(mremap(pages.at(), count * kPage, (count + 1) * kPage, MREMAP_MAYMOVE), pages.at());
    }
    EXPECT_EQ(cache.stats().invalidations, 0U);
  });
}

TEST_P(CostsInDoubt, ReadingAFileAfterASendTakesHardlyMoreFaults) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer's own memory faults too";
  with_mock([](Cache& cache) {
    constexpr size_t kPages = 16384;
    const int file = memfd_create("data", 0);
    ASSERT_EQ(posix_fallocate(file, 0, static_cast<off_t>(kPages * kPage)), 0);
    const auto faults = [&](bool sent) {
      const Pages pages(kPages, kReadWrite, MAP_SHARED, file);
      if (sent) hits(cache, pages.span(0));
      const long before = own_usage().ru_minflt;
      for (size_t page = 0; page < kPages; ++page)
        std::ignore = *static_cast<volatile char*>(pages.at(page)) + 1;
      return own_usage().ru_minflt - before;
    };
    faults(false);
    const long unsent = faults(false);
    EXPECT_LE(faults(true), unsent + 600);
  });
}

// As a garbage collector does, it stops a thread by a signal, and then unmaps.
TEST_P(CostsInDoubt, UnmapDoesNotWaitForAThreadThatIsStoppedInAMiss) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer delays signals";
  in_child([] {
    static std::atomic<bool> stopped;
    static std::atomic<bool> go;
    signal(SIGUSR1, [](int) {
      for (stopped = true; !go.exchange(false);) sched_yield();
    });
    const pindown_backend idle = plain_backend(
        nullptr, [](auto...) { return 0; }, [](auto...) {});
    with_backend(
        idle,
        [](Cache& cache) {
          const Pages pool(512);
          std::jthread sender = meanwhile([&] {
            for (size_t page = 0; page < 512; page += 2) cache.acquire(pool.span(page), kWrite).reset();
          });
          for (int round = 0; round < 30; ++round) {
            const Pages garbage(1);
            pthread_kill(sender.native_handle(), SIGUSR1);
            while (!stopped.exchange(false)) sched_yield();
            const long before = own_usage().ru_nvcsw;
            garbage.discard(0);
            EXPECT_LT(own_usage().ru_nvcsw - before, 10);
            for (go = true; go;) sched_yield();
          }
        },
        4);
  });
}

TEST_P(CostsInDoubt, KernelWithoutQueriesNeedsNoReadOfTheListOfMappings) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer's reports need to read files";
  with_mock([](Cache& cache) {
    ASSERT_TRUE(kept(cache, Pages(1).all()));
    forbid_mapping_queries();
    forbid_system_call("pread64");
    for (const size_t count : {1, 3, 1000}) {
      const Pages pages(count + 2, PROT_NONE);
      detail::raw_syscall(SYS_mmap, pages.at(1), count * kPage, kReadWrite, kAnonymous | MAP_FIXED, -1, 0);
      EXPECT_TRUE(kept(cache, pages.span(1 + count / 2)));
    }
    EXPECT_FALSE(kept(cache, Pages(1, PROT_NONE).all()));
  });
}

RUN_WITH_AND_WITHOUT_DOUBT(CostsInDoubt);

}  // namespace
}  // namespace pindown::test
