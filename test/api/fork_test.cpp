// Forked children, and their parents.
#include <sys/wait.h>

#include <atomic>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

using Fork = WithRealPins;

TEST_F(Fork, ChildInheritsNoRegistrationAndCanStartAfresh) {
  const Pages pages(4);
  ASSERT_TRUE(fresh(pages.all()));
  Registration held = cache.acquire(pages.all(), kWrite);
  in_child([&] {
    pindown_region* region = nullptr;
    EXPECT_TRUE(refused(pindown_acquire(cache.get(), pages.at(), 1, 0, &region), ECHILD, "parent"));
    held.reset();
    RealPins own_channel;
    Cache own(own_channel.backend());
    EXPECT_TRUE(sends_fresh(own, own_channel, pages.all()));
    EXPECT_TRUE(hits(own, pages.all()));
    pages.unmap_and_refill(0, 4);
    EXPECT_TRUE(sends_fresh(own, own_channel, pages.all()));
    const Cache ended = std::move(cache);
  });
  EXPECT_TRUE(fresh(pages.all()));
  EXPECT_EQ(cache.stats().pins, 1U);
  inline_syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED);
  EXPECT_TRUE(fresh(pages.all()));
}

TEST_F(Fork, ChildMadeWithoutLibcCanUnmapAndExec) {
  const Pages pages(4);
  ASSERT_TRUE(fresh(pages.all()));
  const auto child = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
  if (child == 0) _exit(munmap(pages.at(), kPage) == 0 ? execl("/bin/true", "true", nullptr) : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(hits(cache, pages.all()));
}

TEST_F(Fork, DuringAnotherThreadsMissLeavesBothProcessesWorking) {
  std::atomic<size_t> unpins = 0;
  const auto count = [](void* counter, void*) { ++*static_cast<std::atomic<size_t>*>(counter); };
  Cache shared(plain_backend(
      &unpins, [](auto...) { return 0; }, count));
  const Pages pages(4);
  ASSERT_TRUE(fresh(pages.span(0)));
  const std::jthread missing = meanwhile([&] {
    shared.acquire(pages.span(2), kWrite).reset();
    pages.discard(2);
  });
  ASSERT_TRUE(eventually([&] { return unpins > 10; }));
  for (int i = 0; i < 50; ++i) {
    in_child([&] {
      unpins = 0;
      EXPECT_FALSE(hits(shared, pages.span(2)));
      EXPECT_TRUE(hits(shared, pages.span(2)));
      EXPECT_EQ(unpins, 0U) << "the child unpinned the parent's region";
      pages.discard(2);
      EXPECT_FALSE(hits(shared, pages.span(2)));
    });
  }
  inline_syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED);
  EXPECT_TRUE(fresh(pages.span(0)));
}

}  // namespace
}  // namespace pindown::test
