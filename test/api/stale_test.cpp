// Freshness where limits, rounding and races are at their worst. freshness_test.cpp has the plain changes.
#include <sys/shm.h>

#include "support/mock_backend.hpp"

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
  if (const char* reason = why_not(PINDOWN_MONITOR_HOOKS)) GTEST_SKIP() << reason;
  RealPins channel;
  Cache cache(channel.backend(), {PINDOWN_MONITOR_HOOKS});
  const Pages pages(2 * kHuge / kPage);
  char* huge = pages.at() + (-reinterpret_cast<uintptr_t>(pages.at()) & (kHuge - 1));
  const std::span last_page(huge + kHuge - kPage, kPage);
  ASSERT_TRUE(sends_fresh(cache, channel, last_page));
  if (!replace(huge)) GTEST_SKIP() << "this system has no huge pages for that call";
  raw_syscall(SYS_mmap, huge, kHuge, kReadWrite, kAnonymous | MAP_FIXED, -1, 0);
  EXPECT_TRUE(sends_fresh(cache, channel, last_page));
}

INSTANTIATE_TEST_SUITE_P(Calls, HugetlbRounding, testing::Values("mmap", "mremap", "shmat"),
                         [](const auto& test) { return test.param; });

// On one processor, a thread of the lowest priority stays between its discard's event and the discard itself
// for as long as others have work.
TEST(Stale, NotAfterAPinDuringAnotherThreadsRawDiscard) {
  for (const pindown_monitor_kind monitor : {PINDOWN_MONITOR_HYBRID, PINDOWN_MONITOR_STRICT}) {
    in_child([&] {
      keep_to_one_processor();
      RealPins channel;
      Cache cache(channel.backend(), {monitor});
      const int fd = cache.fd();
      const Pages pool(4);
      for (int round = 0; round < 20; ++round) {
        ASSERT_TRUE(sends_fresh(cache, channel, pool.all()));
        ASSERT_TRUE(eventually([&] { return hits(cache, pool.all()); }));
        cache.progress();
        std::jthread scavenger([&] {
          run_last(0);
          raw_syscall(SYS_madvise, pool.at(1), kPage, MADV_DONTNEED);
        });
        ASSERT_TRUE(readable(fd, 30'000));
        cache.acquire(pool.all(), kWrite).reset();
        scavenger.join();
        ASSERT_TRUE(sends_fresh(cache, channel, pool.span(1))) << "in round " << round;
      }
    });
  }
}

}  // namespace
}  // namespace pindown::test
