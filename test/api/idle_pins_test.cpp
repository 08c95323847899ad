// Pins that nobody holds go by themselves, and give way to the program.
#include <linux/mempolicy.h>
#include <sys/wait.h>

#include <csignal>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

class IdlePins : public testing::Test {
 protected:
  pindown_backend anywhere() {
    pindown_backend backend = mock.backend();
    backend.flags |= PINDOWN_BACKEND_UNPINS_ANYWHERE;
    return backend;
  }
  [[nodiscard]] long move(unsigned flags = MPOL_MF_MOVE | MPOL_MF_STRICT) const {
    return syscall(SYS_mbind, pages.at(), pages.all().size(), MPOL_LOCAL, nullptr, 0, flags);
  }
  static size_t count_threads() { return threads_of(getpid()).size(); }

  const Pages pages{64};
  MockBackend mock;
};

TEST_F(IdlePins, FreedMemoryIsUnpinnedWithNoCallAlsoInAChild) {
  Cache cache(anywhere());
  const auto frees_by_itself = [&] {
    const size_t before = mock.live();
    hits(cache, pages.all());
    pages.discard(0);
    EXPECT_TRUE(eventually([&] { return mock.live() == before; }));
  };
  frees_by_itself();
  in_child(frees_by_itself);
}

TEST_F(IdlePins, ThreadExistsOnlyWhileItIsNeeded) {
  if (kThreadSanitizer) GTEST_SKIP() << "the backstop and the sanitizer have threads of their own";
  in_child([&] {
    Listener listener;
    for (const std::function<void(Cache&)>& take_over : std::initializer_list<std::function<void(Cache&)>>{
             [&](Cache& cache) { cache.listen(listener); }, [](Cache& cache) { std::ignore = cache.fd(); },
             [&](Cache& cache) { cache = Cache(mock.backend()); },
             [&](Cache& cache) { cache = Cache(anywhere(), {.flags_off = PINDOWN_PROGRESS_THREAD}); }}) {
      Cache cache(anywhere());
      EXPECT_EQ(count_threads(), 1U);
      hits(cache, pages.span(0));
      EXPECT_EQ(count_threads(), 2U);
      take_over(cache);
      hits(cache, pages.span(2));
      EXPECT_EQ(count_threads(), 1U);
    }
  });
}

// Like a user namespace, CLONE_VM is refused beside a second thread.
TEST_F(IdlePins, ThreadIsNotInTheWayOfANewNamespace) {
  if (have_module()) GTEST_SKIP() << "with the module there are no hooks";
  if (kThreadSanitizer) GTEST_SKIP() << "the backstop and the sanitizer have threads of their own";
  in_child([&] {
    Cache cache(anywhere());
    hits(cache, pages.all());
    EXPECT_EQ(unshare(CLONE_VM), 0);
    EXPECT_EQ(syscall(SYS_unshare, CLONE_VM), 0);
    EXPECT_TRUE(unshare(-1) == -1 && errno == EINVAL);

    // A child that shares our memory, as Go's do, must leave our thread alone.
    const auto before = threads_of(getpid());
    const Pages stack(64);
    const auto refused = [](void*) { return unshare(-1); };
    const pid_t child = clone(refused, stack.at(64), CLONE_VM | CLONE_VFORK | SIGCHLD, nullptr);
    EXPECT_EQ(waitpid(child, nullptr, 0), child);
    EXPECT_EQ(threads_of(getpid()), before);

    pages.discard(0);
    EXPECT_TRUE(eventually([&] { return mock.live() == 0; }));
  });
}

TEST_F(IdlePins, NewNamespaceDoesNotWaitForAnUnpinThatWaitsForItsCaller) {
  in_child([&] {
    std::atomic<bool> has_begun = false;
    std::atomic<bool> may_end = false;
    mock.on_unpin = [&] {
      has_begun = true;
      while (!may_end) usleep(1000);
    };
    Cache cache(anywhere());
    hits(cache, pages.all());
    pages.discard(0);
    EXPECT_TRUE(eventually([&] { return has_begun.load(); }));
    EXPECT_EQ(unshare(CLONE_VM), -1);
    may_end = true;
  });
}

// The collectors of Java and Julia stop a thread in this way.
TEST_F(IdlePins, BackendCanHandleItsOwnFaultOnOurThread) {
  for (const uint32_t flags : {0, int{PINDOWN_PROGRESS_THREAD}}) {
    in_child([&] {
      static const Pages safepoint(1, PROT_NONE);
      EXPECT_NE(
          std::signal(SIGSEGV,
                      [](int) { detail::raw_syscall(SYS_mprotect, safepoint.at(), kPage, kReadWrite); }),
          SIG_ERR);
      mock.on_unpin = [] { *static_cast<volatile char*>(safepoint.at()) = 1; };
      Cache cache(anywhere(), {.flags = flags});
      hits(cache, pages.all());
      pages.discard(0);
      EXPECT_TRUE(eventually([&] { return mock.live() == 0; }));
    });
  }
}

class MovingPages : public IdlePins {
 protected:
  void SetUp() override {
    if (have_module()) GTEST_SKIP() << "with the module there are no hooks";
    if (kThreadSanitizer) GTEST_SKIP() << "the sanitizer's own calls have no hooks";
  }
};

TEST_F(MovingPages, MbindMovesThemAsWithNoCache) {
  std::ranges::fill(pages.all(), 1);
  if (move() != 0) GTEST_SKIP() << "this system cannot move them even with no cache";
  RealPins channel;
  Cache cache(channel.backend());
  EXPECT_TRUE(sends_fresh(cache, channel, pages.span(0, 8)));
  EXPECT_EQ(move(), 0);
  EXPECT_EQ(cache.stats().regions, 0U);
  EXPECT_TRUE(sends_fresh(cache, channel, pages.span(0, 8)));
}

TEST_F(MovingPages, EachSuchCallUnpinsWhatIsIdleThere) {
  constexpr int kCollapse = 25;
  const std::array<void*, 1> list{pages.at()};
  std::array<int, 1> node{};
  std::array<int, 1> status{};
  const unsigned long first_node = 1;
  Cache cache(mock.backend());
  const Registration held = cache.acquire(pages.span(8), kWrite);
  const auto stays_through = [&](const std::function<void()>& call) {
    hits(cache, pages.span(0));
    call();
    return mock.live() == 2;
  };
  EXPECT_TRUE(stays_through([&] { std::ignore = move(0); }));
  EXPECT_TRUE(stays_through([&] { syscall(SYS_move_pages, 0, 1, list.data(), nullptr, status.data(), 0); }));
  EXPECT_TRUE(stays_through([&] { syscall(SYS_move_pages, 0, 1, 8, node.data(), status.data(), 0); }));
  EXPECT_FALSE(stays_through([&] { std::ignore = move(); }));
  EXPECT_FALSE(
      stays_through([&] { syscall(SYS_move_pages, 0, 1, list.data(), node.data(), status.data(), 0); }));
  EXPECT_FALSE(stays_through([&] { syscall(SYS_migrate_pages, 0, 2, &first_node, &first_node); }));
  EXPECT_TRUE(held.valid());
  EXPECT_FALSE(stays_through([&] { madvise(pages.at(), kPage, kCollapse); }));
}

TEST_F(MovingPages, BackendIsNotCalledWhereItDoesNotExpectThat) {
  Cache cache(mock.backend());
  hits(cache, pages.span(0));
  mock.on_pin = [&](const MockBackend::Pin&) { return std::ignore = move(), 0; };
  hits(cache, pages.span(2));
  EXPECT_EQ(mock.live(), 2U) << "within itself";
  std::jthread([&] { std::ignore = move(); }).join();
  EXPECT_EQ(mock.live(), 2U) << "on a thread that has never called it";
  std::jthread([&] { hits(cache, pages.span(4)); }).join();
  std::ignore = move();
  EXPECT_EQ(mock.live(), 3U) << "where its callers may have a lock for it";
}

TEST_F(MovingPages, ChildThatUnpinForksKeepsTheStackThatItRunsOn) {
  Cache cache(mock.backend());
  hits(cache, pages.span(0));
  mock.on_unpin = [&] {
    std::array<volatile char, 32 << 10> locals;
    for (volatile char& local : locals) local = 1;
    in_child([&] {
      MockBackend childs;
      Cache own(childs.backend());
      EXPECT_TRUE(kept(own, pages.span(2)));
      pages.discard(2);
      EXPECT_FALSE(hits(own, pages.span(2)));
      EXPECT_TRUE(std::ranges::all_of(locals, [](char local) { return local == 1; }));
    });
  };
  std::ignore = move();
  EXPECT_EQ(mock.live(), 0U);
}

TEST(IdleHugetlbPins, ForkWorksThoughThePoolHasNoRoomForACopy) {
  constexpr size_t kHuge = 2 << 20;
  std::vector<char*> pool;
  for (void* page = nullptr;
       pool.size() < 64 && (page = mmap(nullptr, kHuge, kReadWrite, kAnonymous | MAP_HUGETLB | MAP_POPULATE,
                                        -1, 0)) != MAP_FAILED;)
    pool.push_back(static_cast<char*>(page));
  if (pool.empty()) GTEST_SKIP() << "no huge page is reserved here; the guest has some";
  const std::unique_ptr<loopback::Channel> channel = loopback::open();
  Cache cache(channel->backend());
  EXPECT_TRUE(kept(cache, {pool[0], kHuge}));
  const pid_t child = fork();
  if (child == 0) _exit(0);
  EXPECT_TRUE(child > 0 && waitpid(child, nullptr, 0) == child);
  for (char* page : pool) munmap(page, kHuge);
}

}  // namespace
}  // namespace pindown::test
