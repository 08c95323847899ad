// Stops, debuggers, cancellation, signal handlers and limits that come late. None may hang the program.
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <csetjmp>
#include <csignal>
#include <fstream>

#include "support/with_doubt.hpp"

namespace pindown::test {
namespace {

// A child that keeps changing watched memory, by calls that a hook sees.
class BusyChild : public WithAndWithoutDoubt {
 protected:
  void SetUp() override {
    if (SANITIZED) GTEST_SKIP() << "a sanitizer delays signals";
    child = fork();
    if (child == 0) change_memory_for_ever();
    ASSERT_TRUE(goes_on());
  }
  void TearDown() override {
    if (child <= 0) return;
    kill(child, SIGKILL);
    while (waitpid(-1, nullptr, __WALL) > 0) {
    }
  }

  void change_memory_for_ever() {
    MockBackend mock;
    const Pages pages(64);
    // This thread takes the signals, and stops the others.
    with_backend(mock.backend(), [&](Cache& cache) { std::jthread([&] { change(cache, pages); }).join(); });
  }
  void change(Cache& cache, const Pages& pages) {
    for (cache.acquire(pages.span(0), kWrite).reset();; ++rounds_) {
      for (int i = 0; i < 10; ++i) inline_syscall(SYS_madvise, pages.at(1), kPage, MADV_DONTNEED);
      pages.unmap_and_refill(2);
      std::ignore = mremap(pages.at(3), kPage, kPage, MREMAP_MAYMOVE | MREMAP_FIXED, pages.at(4));
      std::ignore = mmap(pages.at(3), kPage, kReadWrite, kAnonymous | MAP_NORESERVE | MAP_FIXED, -1, 0);
      cache.acquire(pages.span(1, 4), kWrite).reset();
    }
  }
  bool goes_on() {
    return eventually([&, before = rounds_.load()] { return rounds_ > before + 5; });
  }
  static bool stops(pid_t id) {
    return eventually([id] { return waitpid(id, nullptr, WUNTRACED | WNOHANG | __WALL) == id; });
  }

  pid_t child = 0;

 private:
  const Pages shared_{1, kReadWrite, MAP_SHARED | MAP_ANONYMOUS};
  std::atomic<int>& rounds_ = *new (shared_.at()) std::atomic<int>;
};

TEST_P(BusyChild, StopsAtEachSigstop) {
  for (int round = 0; round < 50; ++round) {
    kill(child, SIGSTOP);
    ASSERT_TRUE(stops(child)) << "in round " << round;
    kill(child, SIGCONT);
    ASSERT_TRUE(goes_on());
  }
}

TEST_P(BusyChild, GoesOnWhileADebuggerHasStoppedOurThreads) {
  int ours = 0;
  for (const pid_t id : threads_of(child)) {
    std::string name;
    std::ifstream("/proc/" + std::to_string(id) + "/comm") >> name;
    if (!name.starts_with("pindown")) continue;
    if (ptrace(PTRACE_SEIZE, id, 0, 0) != 0) GTEST_SKIP() << "ptrace is forbidden here";
    ptrace(PTRACE_INTERRUPT, id, 0, 0);
    ASSERT_TRUE(stops(id));
    ++ours;
  }
  EXPECT_EQ(ours != 0, has_doubt());
  EXPECT_TRUE(goes_on());
}

RUN_WITH_AND_WITHOUT_DOUBT(BusyChild);

using Signals = WithMock;

TEST_F(Signals, CancellationWaitsUntilTheCallHasReturned) {
  if (SANITIZED) GTEST_SKIP() << "sanitizers do not follow a cancellation's unwinding";
  const Pages pages(1);
  const auto cancel_self = [] { pthread_cancel(pthread_self()), pthread_testcancel(); };
  mock.on_pin = [&](const MockBackend::Pin&) { return cancel_self(), 0; };
  mock.on_unpin = cancel_self;
  int reached = 0;
  std::thread([&] {
    cache.acquire(pages.all(), kWrite, {.exact = true}).reset();
    cache.acquire(pages.all(), kWrite).reset();
    cache.flush();
    ++reached;
    pthread_testcancel();
    ++reached;
  }).join();
  EXPECT_EQ(reached, 1);
  EXPECT_EQ(cache.stats().unpins, 2U);
  EXPECT_EQ(cache.stats().regions, 0U);
}

TEST_F(Signals, HandlerMayLeaveAHookedCallForGood) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer delays signals";
  in_child([&] {
    static sigjmp_buf back;
    static std::atomic<int> jumps;
    const Pages pages(4);
    hits(cache, pages.span(0));
    {
      const std::jthread sender = meanwhile([self = pthread_self()] {
        if (jumps > 0) pthread_kill(self, SIGUSR1);
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      });
      signal(SIGUSR1, [](int) { siglongjmp(back, 1); });
      sigsetjmp(back, 1);
      for (++jumps; jumps < 300;) madvise(pages.at(1), kPage, MADV_DONTNEED);
      signal(SIGUSR1, SIG_IGN);
    }
    hits(cache, pages.span(1));
    EXPECT_TRUE(hits(cache, pages.span(1)));
    inline_syscall(SYS_madvise, pages.at(1), kPage, MADV_DONTNEED);
    EXPECT_FALSE(hits(cache, pages.span(1)));
  });
}

TEST_F(Signals, HandlerMayUnmapInTheMiddleOfAMiss) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer delays signals";
  in_child([&] {
    static const Pages theirs(4);
    static std::atomic<int> handled;
    signal(SIGUSR1, [](int) { madvise(theirs.at(), kPage, MADV_DONTNEED), ++handled; });
    const std::jthread sender = meanwhile([self = pthread_self()] {
      pthread_kill(self, SIGUSR1);
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    });
    while (handled < 300) {
      const Pages own(1);
      const int before = handled;
      hits(cache, theirs.span(0));
      const int between = handled;
      ASSERT_FALSE(hits(cache, own.all()));
      const int after = handled;
      ASSERT_FALSE(before == between && after > between && hits(cache, theirs.span(0)));
    }
  });
}

TEST_F(Signals, LimitsThatAreLoweredLaterHangNothing) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer needs descriptors and addresses of its own";
  in_child([] {
    RealPins channel;
    Cache real(channel.backend(), {.flags = PINDOWN_PROGRESS_THREAD});
    const Pages pages(2);
    ASSERT_TRUE(sends_fresh(real, channel, pages.all()));
    allow_addresses(1 << 20);
    const rlimit none{0, 0};
    for (const int resource : {RLIMIT_NOFILE, RLIMIT_NPROC, RLIMIT_SIGPENDING}) setrlimit(resource, &none);
    for (int round = 0; round < 5; ++round) {
      inline_syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED);
      EXPECT_TRUE(sends_fresh(real, channel, pages.all()));
      pages.unmap_and_refill(1);
      EXPECT_TRUE(sends_fresh(real, channel, pages.all()));
    }
  });
}

}  // namespace
}  // namespace pindown::test
