// Programs that close descriptors which they did not open, and get their numbers back.
#include <fcntl.h>

#include <pindown/monitor.hpp>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

constexpr int kFiles = 24;

int lowest_free_descriptor() {
  const int fd = dup(STDERR_FILENO);
  close(fd);
  return fd;
}

// Puts an empty file of the program's in place of every descriptor from the first on. It leaves no number
// free meanwhile, since another thread might get that.
void take_descriptors(int first) {
  int file = 0;
  while (file < first + kFiles) ASSERT_GE(file = memfd_create("the program's", 0), 0);
  for (int fd = first; fd < first + kFiles; ++fd) ASSERT_EQ(dup2(file, fd), fd);
  close(file);
}

void expect_open_and_empty(int first) {
  for (int fd = first; fd < first + kFiles; ++fd) EXPECT_EQ(lseek(fd, 0, SEEK_END), 0) << "descriptor " << fd;
}

class Descriptors : public testing::TestWithParam<pindown_monitor_kind> {
  void SetUp() override {
    if (const char* reason = why_not(GetParam())) GTEST_SKIP() << reason;
  }
};

TEST_P(Descriptors, TakenOnesAreNeitherUsedNorClosed) {
  in_child([] {
    const int first = lowest_free_descriptor();
    MockBackend mock;
    {
      Cache cache(mock.backend(), {GetParam(), PINDOWN_PROGRESS_THREAD});
      Monitor monitor({GetParam()});
      const Pages pages(2);
      hits(cache, pages.all());
      monitor.watch(pages.all(), 1);
      take_descriptors(first);
      // In one call: the reader restarts now, and a sanitizer would put a page for it into any gap.
      ASSERT_EQ(mmap(pages.at(), kPage, kReadWrite, kAnonymous | MAP_FIXED, -1, 0), pages.at());
      inline_syscall(SYS_madvise, pages.at(1), kPage, MADV_DONTNEED);
      EXPECT_FALSE(hits(cache, pages.all()));
      std::array<Notification, 1> changes{};
      EXPECT_EQ(monitor.get(changes).size(), 1U);
      in_child([&] { expect_open_and_empty(first); });
    }
    expect_open_and_empty(first);
    in_child([&] { expect_open_and_empty(first); });
  });
}

// Our threads run last, as they may on a busy machine.
TEST_P(Descriptors, ChangeRightAfterTheCloseIsSeen) {
  in_child([] {
    keep_to_one_processor();
    RealPins channel;
    const int first = lowest_free_descriptor();
    Cache cache(channel.backend(), {GetParam()});
    const Pages pages(1);
    ASSERT_TRUE(sends_fresh(cache, channel, pages.all()));
    for (const pid_t thread : threads_of(getpid())) {
      if (thread != getpid()) run_last(thread);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));  // for the reader to begin its wait
    take_descriptors(first);
    for (int changes = 0; changes < 3; ++changes) {
      inline_syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED);
      EXPECT_TRUE(sends_fresh(cache, channel, pages.all()));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Monitors, Descriptors,
                         testing::Values(PINDOWN_MONITOR_MODULE, PINDOWN_MONITOR_HYBRID,
                                         PINDOWN_MONITOR_STRICT, PINDOWN_MONITOR_UFFD),
                         [](const auto& test) { return pindown_monitor_name(test.param); });

TEST(TakenDescriptors, AreReplacedSoThatCachingGoesOn) {
  in_child([] {
    const int first = lowest_free_descriptor();
    MockBackend mock;
    Cache cache(mock.backend(), {PINDOWN_MONITOR_STRICT});
    take_descriptors(first);
    const Pages pages(1);
    EXPECT_TRUE(eventually([&] { return hits(cache, pages.all()); }));
    generated_syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED);
    EXPECT_FALSE(hits(cache, pages.all()));
    expect_open_and_empty(first);
  });
}

TEST(TakenDescriptors, ClosedStandardStreamsStayFreeForTheProgram) {
  in_child([] {
    close(STDIN_FILENO);
    MockBackend mock;
    const Cache cache(mock.backend(), {.flags = PINDOWN_PROGRESS_THREAD});
    EXPECT_EQ(open("/dev/null", O_RDONLY), STDIN_FILENO);
  });
}

TEST(LastCache, LeavesNoThreadNoDescriptorAndNoWatch) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer has threads of its own";
  in_child([] {
    const size_t descriptors = count_descriptors();
    const Pages large(1 << 14);
    MockBackend mock;
    for (int round = 0; round < 20; ++round) {
      {
        Cache cache(mock.backend(), {PINDOWN_MONITOR_STRICT, PINDOWN_PROGRESS_THREAD});
        ASSERT_TRUE(kept(cache, large.span(0)));
        hits(cache, Pages(1, kReadWrite, MAP_SHARED | MAP_ANONYMOUS).all());
      }
      ASSERT_EQ(threads_of(getpid()).size(), 1U);
    }
    EXPECT_FALSE(is_armed(large.at()));
    EXPECT_EQ(count_descriptors(), descriptors);
  });
}

}  // namespace
}  // namespace pindown::test
