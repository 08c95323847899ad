// What a hook keeps, and where it can go.
#include <execinfo.h>
#include <fcntl.h>
#include <seccomp.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <pindown/monitor.hpp>

#include "support/mock_backend.hpp"
#include "support/odd_sites.hpp"
#include "tool/check/memory.hpp"

namespace pindown::test {
namespace {

constexpr std::array kDiscards{"discard_plainly",      "discard_by_branch", "discard_by_table",
                               "discard_by_cold_part", "discard_by_filler", "discard_by_neighbour",
                               "discard_undescribed"};

// `hooks` has no backstop that could hide a site without a hook.
class Hooks : public testing::Test {
 protected:
  template <typename Change>
  bool is_seen(Change change) {
    EXPECT_TRUE(kept(cache, pages.all()));
    change();
    return !hits(cache, pages.all());
  }
  void expect_each_site_to_work(const OddSites& library) {
    for (const char* name : kDiscards) {
      OddSites::Discard* discard = library.find(name);
      if (discard == nullptr) continue;
      *pages.at() = 1;
      EXPECT_FALSE(is_seen([&] { EXPECT_EQ(discard(pages.at(), kPage, MADV_DONTNEED, 0), getpid()); }))
          << name;
      EXPECT_TRUE(is_seen([&] { EXPECT_EQ(discard(pages.at(), kPage, MADV_DONTNEED, 1), 0); })) << name;
      EXPECT_EQ(*pages.at(), 0) << name;
      EXPECT_EQ(discard(pages.at() + 1, kPage, MADV_DONTNEED, 1), -EINVAL) << name;
    }
    EXPECT_TRUE(pindown_doubt() == nullptr || kThreadSanitizer) << pindown_doubt();
  }

  MockBackend mock;
  Cache cache{mock.backend(), {PINDOWN_MONITOR_HOOKS}};
  const Pages pages{1};
};

TEST_F(Hooks, EachOddSiteGetsOneAndSoAgainInAChild) {
  const OddSites library;
  expect_each_site_to_work(library);
  in_child([&] { expect_each_site_to_work(library); });
}

TEST_F(Hooks, LibraryThatComesAndGoesLeavesNothingBehind) {
  expect_each_site_to_work(OddSites());
  const size_t before = count_mappings();
  for (int round = 0; round < 20; ++round) expect_each_site_to_work(OddSites());
  EXPECT_LE(count_mappings(), before + (SANITIZED ? 20 : 2));
}

TEST_F(Hooks, ComeBackWhenTheirPageIsDiscarded) {
  const OddSites library;
  const auto code = reinterpret_cast<uintptr_t>(library.find("discard_plainly"));
  ASSERT_EQ(madvise(reinterpret_cast<void*>(code - code % kPage), kPage, MADV_DONTNEED), 0);
  expect_each_site_to_work(library);
}

TEST_F(Hooks, KeepEveryRegisterThatTheKernelKeeps) {
  const OddSites library;
  struct alignas(64) State {
    std::array<uintptr_t, 32> general;
    std::array<uint8_t, 4096> vectors;
  };
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx")) GTEST_SKIP() << "the test's own code needs AVX";
  constexpr std::array<size_t, 5> kPlaces{0, 12, 4, 1, 13};  // of the number, the arguments and the flags
  constexpr uintptr_t kFlags = 0xed7;                        // all that arithmetic sets, and the direction
#else
  constexpr std::array<size_t, 5> kPlaces{8, 0, 1, 2, 31};
  constexpr uintptr_t kFlags = 0xb0000000;
#endif
  // A hook makes the first call, only looks at the second, and is not entered for the third.
  for (const auto& [number, advice] :
       {std::pair(SYS_madvise, MADV_DONTNEED), {SYS_madvise, MADV_WILLNEED}, {SYS_sched_yield, 0}}) {
    State before{};
    for (size_t i = 0; i < before.general.size(); ++i) before.general[i] = 0x0101010101010101 * (i + 1);
    for (size_t i = 0; i < before.vectors.size(); ++i) before.vectors[i] = i % 251 + 1;
#if defined(__x86_64__)
    State own{};  // it has the processor's own header and control word
    own.general[0] = SYS_sched_yield;
    std::memcpy(&own.vectors[24], "\x80\x1f", 2);
    library.find<void(State*)>("call_with_registers")(&own);
    std::copy_n(own.vectors.begin(), 160, before.vectors.begin());
    std::fill_n(&before.vectors[512], 64, 0);
    before.vectors[512] = __builtin_cpu_supports("avx512f") ? 0xe6 : 0x06;
#endif
    const std::array<uintptr_t, 5> values{static_cast<uintptr_t>(number),
                                          reinterpret_cast<uintptr_t>(pages.at()), kPage,
                                          static_cast<uintptr_t>(advice), kFlags};
    for (size_t i = 0; i < values.size(); ++i) before.general[kPlaces[i]] = values[i];
    State after = before;
    EXPECT_EQ(is_seen([&] { library.find<void(State*)>("call_with_registers")(&after); }),
              advice == MADV_DONTNEED);
    before.general[0] = 0;
    EXPECT_EQ(after.general, before.general);
    EXPECT_EQ(after.vectors, before.vectors);
  }
}

// Go promises a function that makes a system call hardly more than this.
TEST_F(Hooks, NeedOnlyAFewWordsOfTheCallersStack) {
  const OddSites library;
  const Pages stack(1);
  EXPECT_TRUE(is_seen([&] {
    library.find("discard_on_stack")(pages.at(), kPage, MADV_DONTNEED,
                                     reinterpret_cast<long>(stack.at() + 256));
  }));
}

// The kernel's signal comes within the hook's own system call, on the hook's own stack.
TEST_F(Hooks, CanBeUnwound) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer takes the signal";
  in_child([&] {
    static std::array<void*, 64> frames;
    static int depth;
    cache.progress();  // which starts a child's hooks
    std::array<void*, 64> own{};
    const std::span callers(own.data() + 1, backtrace(own.data(), own.size()) - 1);
    signal(SIGSYS, [](int) { depth = backtrace(frames.data(), frames.size()); });
    filter_system_call("madvise", SCMP_ACT_TRAP);
    madvise(pages.at(), kPage, MADV_DONTNEED);
    EXPECT_TRUE(std::ranges::any_of(std::span(frames).first(depth), [](void* frame) {
      Dl_info found{};
      return dladdr(frame, &found) != 0 && std::strstr(found.dli_fname, "libpindown") != nullptr;
    }));
    ASSERT_GT(depth, std::ssize(callers));
    EXPECT_TRUE(std::ranges::equal(callers, std::span(frames).first(depth).last(callers.size())));
  });
}

TEST_F(Hooks, LeaveOtherCallsOfAHookedSiteAsTheyAre) {
  EXPECT_EQ(syscall(SYS_getpid), getpid());
  EXPECT_EQ(syscall(0x10000 + SYS_munmap, pages.at(), kPage), -1);
  EXPECT_EQ(errno, ENOSYS);
  const int file = memfd_create("six arguments", 0);
  ASSERT_EQ(pwrite(file, "x", 1, static_cast<off_t>(kPage)), 1);
  EXPECT_EQ(*reinterpret_cast<char*>(syscall(SYS_mmap, 0L, 1L, PROT_READ, MAP_SHARED, file, kPage)), 'x');
}

TEST(NewHooks, GoInBesideThreadsThatRunTheirSites) {
  for (int process = 0; process < 5; ++process) {
    in_child([] {
      const OddSites library;
      std::atomic<int> running = 0;
      std::vector<std::jthread> threads;
      for (const char* name : kDiscards) {
        OddSites::Discard* discard = library.find(name);
        threads.emplace_back([&running, discard](const std::stop_token& stop) {
          const Pages own(1);
          for (++running; discard != nullptr && !stop.stop_requested();) {
            *own.at() = 1;
            ASSERT_EQ(discard(own.at(), kPage, MADV_DONTNEED, 1) + *own.at(), 0);
          }
        });
      }
      while (running != std::ssize(kDiscards)) std::this_thread::yield();
      const Monitor monitor({PINDOWN_MONITOR_HOOKS});
      EXPECT_TRUE(pindown_doubt() == nullptr || kThreadSanitizer) << pindown_doubt();
    });
  }
}

TEST(NewHooks, GoInBesideAThreadThatLoadsAndUnloads) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer maps and unmaps in its own way";
  for (int process = 0; process < 12; ++process) {
    in_child([] {
      std::optional<std::jthread> loader = meanwhile([] { const OddSites library; });
      MockBackend mock;
      Cache cache(mock.backend(), {PINDOWN_MONITOR_HOOKS});
      loader.reset();
      const Pages pages(1);
      ASSERT_TRUE(kept(cache, pages.all()));
      OddSites().find("discard_plainly")(pages.at(), kPage, MADV_DONTNEED, 1);
      EXPECT_FALSE(hits(cache, pages.all()));
      EXPECT_STREQ(pindown_doubt(), nullptr);
    });
  }
}

// Neither call's range is known exactly.
// The kernel ends such a lock when the process closes any descriptor of the file.
TEST(NewHooks, LeaveTheProgramItsLocksOnItsCode) {
  in_child([] {
    const std::string name = "/var/tmp/locked-" + std::to_string(getpid());
    for (const char* copy : {".so", "-gone.so"})
      std::filesystem::copy(TEST_FOLDER "/libodd_sites.so", name + copy);
    std::filesystem::create_hard_link(name + ".so", name + ".link");
    const OddSites library((name + ".so").c_str());
    const std::array files{open((name + ".link").c_str(), O_RDONLY), open("/proc/self/exe", O_RDONLY)};
    const struct flock shared = {F_RDLCK, SEEK_SET, getpid(), 1, 0};
    for (const int file : files) EXPECT_EQ(fcntl(file, F_SETLK, &shared), 0);
    const auto is_locked = [](int file) {
      struct flock other = {F_WRLCK, SEEK_SET, getpid(), 1, 0};
      return fcntl(file, F_OFD_GETLK, &other) == 0 && other.l_type == F_RDLCK;
    };
    const auto scan_again = [](const OddSites& sites) {
      const auto code = reinterpret_cast<uintptr_t>(sites.find("discard_plainly"));
      EXPECT_EQ(madvise(reinterpret_cast<void*>(code - code % kPage), kPage, MADV_DONTNEED), 0);
    };
    MockBackend mock;
    const Cache cache(mock.backend(), {PINDOWN_MONITOR_HOOKS});
    scan_again(library);
    EXPECT_TRUE(pindown_doubt() == nullptr || kThreadSanitizer) << pindown_doubt();
    const OddSites gone((name + "-gone.so").c_str());
    for (const char* copy : {".so", "-gone.so", ".link"}) std::filesystem::remove(name + copy);
    scan_again(gone);
    EXPECT_TRUE(std::ranges::all_of(files, is_locked));
  });
}

TEST_F(Hooks, OutlastARefusedBreakAndADetachWithNoDescriptorFree) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer needs descriptors";
  in_child([&] {
    char* segment = check::attach_segment(nullptr, 0);
    cache.progress();
    rlimit before{};
    getrlimit(RLIMIT_NOFILE, &before);
    const rlimit none{0, before.rlim_max};
    setrlimit(RLIMIT_NOFILE, &none);
    std::jthread([&] { EXPECT_EQ(shmdt(segment), 0); }).join();
    setrlimit(RLIMIT_NOFILE, &before);
    syscall(SYS_brk, kPage);
    expect_each_site_to_work(OddSites());
    EXPECT_TRUE(is_seen([&] { inline_syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED); }));
  });
}

// A hook blocks signals, so a filter that ends the process at that shows whether it ran.
TEST_F(Hooks, DoNothingInAChildThatMakesNoCache) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer makes calls of its own";
  in_child([&] {
    allow_only({"exit_group", "madvise", "brk"});
    _exit(madvise(pages.at(), kPage, MADV_DONTNEED));
  });
}

}  // namespace
}  // namespace pindown::test
