// Freshness where limits, rounding and races are at their worst. freshness_test.cpp has the plain changes.
#include <liburing.h>
#include <sys/shm.h>

#include <atomic>

#include "support/with_doubt.hpp"

namespace pindown::test {
namespace {

TEST(Stale, NotWhenThereIsNoMemoryToRecordASplitWatch) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer needs addresses of its own";
  in_child([] {
    constexpr size_t kHoles = 8000;
    RealPins channel;
    Cache cache(channel.backend(), {PINDOWN_MONITOR_HYBRID});
    const Pages pool(2 * kHoles + 2);
    ASSERT_TRUE(sends_fresh(cache, channel, pool.span(0)));
    allow_addresses(16 * kPage);
    for (size_t hole = kHoles; hole > 0; --hole)
      ASSERT_NE(mmap(pool.at(2 * hole), kPage, PROT_NONE, kAnonymous | MAP_FIXED, -1, 0), MAP_FAILED);
    allow_addresses(size_t{1} << 40);
    pool.unmap_and_refill(0);
    EXPECT_TRUE(sends_fresh(cache, channel, pool.span(0)));
  });
}

// Each call names one small page, and the kernel takes it to mean a whole huge one.
class HugetlbRounding : public testing::TestWithParam<std::string> {
 protected:
  static constexpr size_t kHuge = 2 << 20;
  static constexpr int kHugeFlags = kAnonymous | MAP_HUGETLB | MAP_NORESERVE | 21 << MAP_HUGE_SHIFT;

  static bool replace(char* at) {
    if (GetParam() == "mmap") return mmap(at, kPage, kReadWrite, kHugeFlags | MAP_FIXED, -1, 0) == at;
    if (GetParam() == "mremap") {
      void* from = mmap(nullptr, kHuge, kReadWrite, kHugeFlags, -1, 0);
      return mremap(from, kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED, at) == at;
    }
    const int id = shmget(IPC_PRIVATE, kPage, 0600 | SHM_HUGETLB | SHM_NORESERVE | 21 << MAP_HUGE_SHIFT);
    const bool attached = shmat(id, at, SHM_REMAP) == at;
    shmctl(id, IPC_RMID, nullptr);
    return attached;
  }
};

TEST_P(HugetlbRounding, HooksAloneSeeAllThatIsReplaced) {
  RealPins channel;
  Cache cache(channel.backend(), {PINDOWN_MONITOR_HOOKS});
  const Pages pages(2 * kHuge / kPage);
  char* huge = pages.at() + (-reinterpret_cast<uintptr_t>(pages.at()) & (kHuge - 1));
  const std::span last_page(huge + kHuge - kPage, kPage);
  ASSERT_TRUE(sends_fresh(cache, channel, last_page));
  if (!replace(huge)) GTEST_SKIP() << "this system has no huge pages for that call";
  detail::raw_syscall(SYS_mmap, huge, kHuge, kReadWrite, kAnonymous | MAP_FIXED, -1, 0);
  EXPECT_TRUE(sends_fresh(cache, channel, last_page));
}

INSTANTIATE_TEST_SUITE_P(Calls, HugetlbRounding, testing::Values("mmap", "mremap", "shmat"),
                         [](const auto& test) { return test.param; });

using Races = WithAndWithoutDoubt;

// On one processor, a thread of the lowest priority stays between the report of its discard and the discard
// itself for as long as others have work.
TEST_P(Races, PinDuringAnotherThreadsRawDiscardIsNotKept) {
  with_real_pins([](Cache& cache, RealPins& channel) {
    keep_to_one_processor();
    const int fd = cache.fd();
    const Pages pool(4);
    for (int round = 0; round < 5; ++round) {
      pool.unmap_and_refill(0, 4);
      ASSERT_TRUE(sends_fresh(cache, channel, pool.all()));
      ASSERT_TRUE(eventually([&] { return hits(cache, pool.all()); }));
      cache.progress();
      std::jthread scavenger([&] {
        run_last(0);
        raw(SYS_madvise, pool.at(1), kPage, MADV_DONTNEED);
      });
      ASSERT_TRUE(readable(fd, 100'000));
      cache.acquire(pool.all(), kWrite).reset();
      scavenger.join();
      ASSERT_TRUE(sends_fresh(cache, channel, pool.span(1))) << "in round " << round;
    }
  });
}

// The kernel frees an address before it reports the unmap.
TEST_P(Races, FirstRawUnmapOfAProcessCannotOutrunAReuse) {
  for (int process = 0; process < (is_under_load() ? 1 : 10) && !HasFailure(); ++process) {
    with_real_pins([](Cache& cache, RealPins& channel) {
      const Pages pages(4);
      ASSERT_TRUE(sends_fresh(cache, channel, pages.all()));
      const std::jthread unmapper([&] { raw(SYS_munmap, pages.at(), 4 * kPage); });
      while (raw(SYS_mmap, pages.at(), 4 * kPage, kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0) < 0) {
      }
      EXPECT_TRUE(sends_fresh(cache, channel, pages.all()));
    });
  }
}

// The hook disarms the arena for the length of its call.
TEST_P(Races, RawUnmapDuringAHookedCallLeavesNoBlindSpot) {
  with_real_pins([](Cache& cache, RealPins& channel) {
    constexpr int kCollapse = 25;
    const Pages arena(2048);
    const std::span buffer = arena.span(2000, 4);
    for (int round = 0; round < (is_under_load() ? 2 : 10); ++round) {
      std::ranges::fill(arena.all(), 1);
      ASSERT_TRUE(sends_fresh(cache, channel, arena.span(0)));
      {
        const std::jthread adviser = meanwhile([&] { madvise(arena.at(), arena.all().size(), kCollapse); });
        std::this_thread::sleep_for(std::chrono::microseconds(300));
        raw(SYS_mmap, buffer.data(), buffer.size(), kReadWrite, kAnonymous | MAP_FIXED, -1, 0);
      }
      ASSERT_TRUE(sends_fresh(cache, channel, buffer));
      raw(SYS_madvise, buffer.data(), buffer.size(), MADV_DONTNEED);
      ASSERT_TRUE(sends_fresh(cache, channel, buffer));
      arena.unmap_and_refill(2000, 4);
    }
  });
}

// No userfaultfd reports these.
TEST_P(Races, SilentCallsOfTheProgramsOwnCodeAreSeen) {
  with_mock([](Cache& cache) {
    constexpr int kGuardInstall = 102;
    const Pages pages(2);
    ASSERT_TRUE(kept(cache, pages.span(0)) && kept(cache, pages.span(1)));
    inline_syscall(SYS_madvise, pages.at(0), kPage, kGuardInstall);
    const int id = shmget(IPC_PRIVATE, kPage, 0600);
    ASSERT_GT(inline_syscall(SYS_shmat, id, pages.at(1), SHM_REMAP), 0);
    shmctl(id, IPC_RMID, nullptr);
    EXPECT_FALSE(cache.lookup(pages.span(0), kWrite));
    EXPECT_FALSE(cache.lookup(pages.span(1), kWrite));
  });
}

void advise_by_ring(io_uring& ring, std::span<char> bytes, int advice) {
  io_uring_prep_madvise(io_uring_get_sqe(&ring), bytes.data(), static_cast<unsigned>(bytes.size()), advice);
  io_uring_cqe* done = nullptr;
  ASSERT_EQ(io_uring_submit(&ring), 1);
  ASSERT_EQ(io_uring_wait_cqe(&ring, &done), 0);
  io_uring_cqe_seen(&ring, done);
}

TEST_P(Races, DiscardThroughARingIsSeenWhetherTheRingIsOlderThanTheCacheOrNot) {
  for (const bool older : {true, false}) {
    in_child([&] {
      io_uring ring{};
      ASSERT_EQ(older ? io_uring_queue_init(8, &ring, 0) : 0, 0);
      RealPins channel;
      with_backend(channel.backend(), [&](Cache& cache) {
        ASSERT_EQ(older ? 0 : io_uring_queue_init(8, &ring, 0), 0);
        const Pages pages(3);
        for (const size_t page : {0, 1, 2}) ASSERT_TRUE(sends_fresh(cache, channel, pages.span(page)));
        advise_by_ring(ring, pages.span(0), MADV_DONTNEED);
        for (const int guard_advice : {102, 103}) advise_by_ring(ring, pages.span(1), guard_advice);
        advise_by_ring(ring, pages.span(2), MADV_WILLNEED);
        io_uring_queue_exit(&ring);
        EXPECT_TRUE(sends_fresh(cache, channel, pages.span(0)));
        EXPECT_TRUE(sends_fresh(cache, channel, pages.span(1)));
        EXPECT_TRUE(hits(cache, pages.span(2)));
        EXPECT_FALSE(kept(cache, pages.span(0))) << "nobody says when such a discard is over";
        pages.unmap_and_refill(0);
        EXPECT_TRUE(kept(cache, pages.span(0)));
      });
    });
  }
}

RUN_WITH_AND_WITHOUT_DOUBT(Races);

}  // namespace
}  // namespace pindown::test
