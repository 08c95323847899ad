// The recycler, behind the preloaded library's malloc. Each test has a process of its own, and so its own
// peak.
#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "base/descriptor.hpp"
#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kBlock = 40 * kMiB;  // glibc always unmaps one so large

uint64_t recycled() {
  pindown_stats stats{};
  stats.struct_size = sizeof(stats);
  pindown_process_stats(&stats);
  return stats.recycled;
}

struct Free {
  void operator()(char* block) const { std::free(block); }
};

char* filled(size_t bytes) { return static_cast<char*>(std::memset(std::malloc(bytes), 1, bytes)); }

// Its address, as a number.
uintptr_t register_and_free(Cache& cache, char* block, size_t bytes = kBlock) {
  const auto address = reinterpret_cast<uintptr_t>(block);
  hits(cache, std::span(block, bytes));
  std::free(block);
  return address;
}

// The body begins with one registered block parked, and gets the resident bytes without it.
void with_parked_block(const std::function<void(Cache& cache, size_t resident)>& body) {
  in_child([&] {
    MockBackend mock;
    Cache cache(mock.backend(), {.max_bytes = PINDOWN_UNLIMITED});
    const size_t resident = resident_bytes();
    register_and_free(cache, filled(kBlock));
    ASSERT_GT(resident_bytes(), resident + kBlock / 2);
    body(cache, resident);
  });
}

bool is_back_at(size_t resident) { return resident_bytes() < resident + kBlock / 2; }

TEST(Recycling, FreedBlockKeepsItsRegistration) {
  for (const bool on : {false, true}) {
    in_child([&] {
      setenv("PINDOWN_RECYCLE", on ? "yes" : "no", 1);
      mallopt(M_MMAP_THRESHOLD, 128 << 10);
      RealPins channel;
      Cache cache(channel.backend());
      for (int step = 0; step < 10; ++step) {
        const size_t bytes = kMiB - step * 10'000;
        char* block = filled(bytes);
        EXPECT_EQ(hits(cache, std::span(block, bytes)), on && step > 0);
        EXPECT_TRUE(sends_fresh(cache, channel, {block, kPage}));
        std::free(block);
      }
    });
  }
}

TEST(Recycling, BlockThatWasNeverRegisteredIsKeptOnlyOnceItsSizeHasComeBack) {
  in_child([] {
    ASSERT_EQ(pindown_recycle(), 0) << pindown_last_error();
    const size_t resident = resident_bytes();
    std::free(filled(kBlock));
    EXPECT_TRUE(is_back_at(resident));
    for (int step = 0; step < 3; ++step) std::free(filled(kBlock));
    EXPECT_EQ(recycled(), 2U);
  });
}

TEST(Recycling, CallocGivesZerosAndLeavesASparseArraySparse) {
  with_parked_block([](Cache& cache, size_t resident) {
    auto* zeroed = static_cast<char*>(std::calloc(kBlock / 8, 8));
    EXPECT_TRUE(hits(cache, std::span(zeroed, kBlock)));
    EXPECT_TRUE(zeroed[0] == 0 && std::memcmp(zeroed, zeroed + 1, kBlock - 1) == 0);
    zeroed[kMiB] = 1;
    std::free(zeroed);
    void* sparse = std::calloc(1, kBlock);
    EXPECT_TRUE(is_back_at(resident));
    std::free(sparse);
  });
}

TEST(Recycling, CallsKeepTheirContracts) {
  with_parked_block([](Cache& /*cache*/, size_t /*resident*/) {
    const volatile size_t half = SIZE_MAX / 2 + 1;
    void* result = nullptr;
    EXPECT_EQ(posix_memalign(&result, 4, kBlock), EINVAL);
    EXPECT_EQ(posix_memalign(&result, 24, kBlock), EINVAL);
    EXPECT_EQ(std::calloc(2, half + kBlock / 2), nullptr);
    EXPECT_EQ(std::malloc(2 * half - 1), nullptr);
    EXPECT_EQ(errno, ENOMEM);
  });
}

// Each block is stamped with its own number, so one that is handed out twice shows.
TEST(Recycling, RandomCallsOnThreadsAmongSignals) {
  with_parked_block([](Cache& cache, size_t /*resident*/) {
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
    struct sigaction action {};
    action.sa_handler = [](int) {};
    action.sa_flags = SA_RESTART;
    sigaction(SIGPROF, &action, nullptr);
    const itimerval often{{0, 100}, {0, 100}};
    setitimer(ITIMER_PROF, &often, nullptr);
    const auto work = [&](uint64_t seed) {
      std::mt19937_64 random(seed);
      std::array<std::span<uint64_t>, 8> blocks{};
      for (uint64_t stamp = seed << 32; static_cast<uint32_t>(stamp) < 1500; ++stamp) {
        std::span<uint64_t>& block = blocks[random() % blocks.size()];
        const size_t bytes = (4 + random() % 20) << 13;
        const size_t alignment = size_t{16} << random() % 10;
        const uint64_t old = block.empty() ? 0 : block[0];
        ASSERT_TRUE(block.empty() || std::memcmp(block.data(), &block[1], block.size_bytes() - 8) == 0);
        const uint64_t call = random() % 6;
        void* made = call == 0 ? std::realloc(block.data(), bytes) : (std::free(block.data()), nullptr);
        if (call == 1) made = std::calloc(1, bytes);
        if (call == 2) made = memalign(alignment, bytes);
        if (call == 3) made = std::aligned_alloc(alignment, bytes);
        if (call == 4) std::ignore = posix_memalign(&made, alignment, bytes);
        if (call == 5) made = std::malloc(bytes);
        ASSERT_GE(malloc_usable_size(made), bytes);
        ASSERT_TRUE(call < 2 || call > 4 || reinterpret_cast<uintptr_t>(made) % alignment == 0);
        const bool had_one = !std::exchange(block, {static_cast<uint64_t*>(made), bytes / 8}).empty();
        ASSERT_TRUE(call != 0 || !had_one || block[0] == old);
        ASSERT_TRUE(call != 1 || (block[0] == 0 && std::memcmp(made, &block[1], bytes - 8) == 0));
        std::ranges::fill(block, stamp);
        if (random() % 4 == 0) std::ignore = cache.acquire(block, kWrite);
      }
      for (const std::span<uint64_t> block : blocks) std::free(block.data());
    };
    for (std::jthread& thread :
         std::array{std::jthread(work, 1), std::jthread(work, 2), std::jthread(work, 3)})
      thread.join();
    EXPECT_GT(recycled(), 100U);
  });
}

TEST(Recycling, SecondFreeStillEndsTheProgram) {
  in_child([] {
    MockBackend mock;
    Cache cache(mock.backend());
    const auto free_twice = [&] {
      pindown_recycle();
      std::free(reinterpret_cast<void*>(register_and_free(cache, filled(kMiB), kMiB)));
    };
    GTEST_FLAG_SET(death_test_style, "fast");
    EXPECT_DEATH(free_twice(), "");
  });
}

TEST(Recycling, CallocMakesNoPageResident) {
  with_parked_block([](Cache& /*cache*/, size_t resident) {
    void* volatile huge = std::calloc(1, 10 * kBlock);
    EXPECT_LT(resident_bytes(), resident + 2 * kBlock);
    std::free(huge);
    malloc_trim(0);
    for (int step = 0; step < 5; ++step) {
      void* block = std::memset(std::calloc(1, kBlock), 1, kBlock * 2 / 3);
      EXPECT_LT(resident_bytes(), resident + kBlock * 9 / 10);
      std::free(block);
    }
  });
}

// With a fixed threshold, glibc unmaps a small block as surely as a large one.
TEST(Recycling, NextUserInheritsNothingProtectedAdvisedOrMappedOver) {
  const detail::Descriptor file(memfd_create("over", 0));
  ASSERT_EQ(ftruncate(file.get(), kPage), 0);
  for (const std::function<bool(char*)>& change : std::initializer_list<std::function<bool(char*)>>{
           [](char* page) { return mprotect(page, kPage, PROT_NONE) == 0; },
           [](char* page) { return madvise(page, kPage, MADV_DONTFORK) == 0; },
           [](char* page) { return madvise(page, kPage, MADV_WIPEONFORK) == 0; },
           [&](char* page) {
             return mmap(page, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) == page;
           }}) {
    for (const size_t bytes : {kMiB, kBlock}) {
      in_child([&] {
        mallopt(M_MMAP_THRESHOLD, 128 << 10);
        ASSERT_EQ(pindown_recycle(), 0) << pindown_last_error();
        for (int step = 0; step < 4; ++step) std::free(filled(bytes));
        char* block = filled(bytes);
        ASSERT_TRUE(change(block + kPage - reinterpret_cast<uintptr_t>(block) % kPage));
        std::free(block);
        block = filled(bytes);
        in_child([&] { EXPECT_EQ(std::memcmp(block, block + 1, bytes - 1), 0); });
        char in_file = 1;
        EXPECT_TRUE(pread(file.get(), &in_file, 1, 0) == 1 && in_file == 0);
        std::free(block);
      });
    }
  }
}

TEST(Recycling, ItsThreadIsNotInTheWayOfANewNamespace) {
  with_parked_block([](Cache& /*cache*/, size_t /*resident*/) {
    EXPECT_EQ(unshare(CLONE_VM), 0);  // like a user namespace, it is refused beside a second thread
  });
}

TEST(GivingBack, IdleBlockIsUnmappedAndUnpinned) {
  in_child([] {
    MockBackend mock;
    pindown_backend backend = mock.backend();
    backend.flags |= PINDOWN_BACKEND_UNPINS_ANYWHERE;
    Cache cache(backend, {.max_bytes = PINDOWN_UNLIMITED});
    const size_t resident = resident_bytes();
    register_and_free(cache, filled(kBlock));
    EXPECT_EQ(cache.stats().regions, 1U);
    std::this_thread::sleep_for(std::chrono::seconds(3));
    EXPECT_TRUE(eventually([&] { return is_back_at(resident) && mock.live() == 0; }));
  });
}

TEST(GivingBack, AtATrimAForkOrANewLimit) {
  const auto fork_a_child = [] { in_child([] { std::free(filled(kBlock)); }); };
  for (const std::function<void()>& event : std::initializer_list<std::function<void()>>{
           [] { EXPECT_EQ(malloc_trim(0), 1); }, fork_a_child, [] { allow_addresses(size_t{1} << 30); }}) {
    with_parked_block([&](Cache& /*cache*/, size_t resident) {
      event();
      EXPECT_TRUE(is_back_at(resident));
    });
  }
}

// Only another process can set a limit unseen.
TEST(GivingBack, BeforeALargeAllocationWouldFail) {
  with_parked_block([](Cache& /*cache*/, size_t /*resident*/) {
    const rlimit limit{status_bytes("VmSize") + kMiB, RLIM_INFINITY};
    ASSERT_EQ(syscall(SYS_prlimit64, 0, RLIMIT_AS, &limit, nullptr), 0);
    std::free(filled(2 * kMiB));
  });
}

TEST(Peak, ThreadsArenaDoesNotGrowAroundParkedBlocks) {
  std::array<size_t, 2> peaks{};
  const detail::Descriptor results(memfd_create("peaks", 0));
  for (const char* setting : {"no", "yes"}) {
    in_child([&] {
      setenv("PINDOWN_RECYCLE", setting, 1);
      MockBackend mock;
      Cache cache(mock.backend());
      std::jthread([&] {
        std::mt19937_64 random(1);
        std::array<std::unique_ptr<char, Free>, 6> blocks;
        for (int step = 0; step < 300; ++step) {
          auto& block = blocks[random() % blocks.size()] = nullptr;
          const size_t bytes = kMiB + random() % (8 * kMiB);
          block.reset(filled(bytes));
          hits(cache, std::span(block.get(), bytes));
        }
      }).join();
      const size_t peak = status_bytes("VmHWM");
      ASSERT_EQ(write(results.get(), &peak, sizeof(peak)), sizeof(peak));
    });
  }
  ASSERT_EQ(pread(results.get(), peaks.data(), sizeof(peaks), 0), sizeof(peaks));
  EXPECT_LE(peaks[1], peaks[0] + peaks[0] / 10);
}

TEST(Peak, StaysWithinATenthWhenOtherSizesFollow) {
  for (const size_t pieces : {1, 2, 3, 100}) {
    with_parked_block([&](Cache& /*cache*/, size_t /*resident*/) {
      const size_t peak = status_bytes("VmHWM");
      const size_t total = pieces == 1 ? kBlock + kMiB : kBlock;
      std::vector<std::unique_ptr<char, Free>> blocks;
      while (blocks.size() < pieces) blocks.emplace_back(filled(total / pieces));
      EXPECT_LE(status_bytes("VmHWM"), peak + peak / 10 + kMiB) << pieces;
    });
  }
}

// The block stays in use, so it is not for idleness that it goes.
TEST(Peak, GrowthWithNoMallocIsNoticed) {
  with_parked_block([](Cache& cache, size_t /*resident*/) {
    const Pages other(kBlock / kPage);
    std::ranges::fill(other.all(), 1);
    EXPECT_TRUE(eventually([&] {
      auto* block = static_cast<char*>(std::malloc(kBlock));
      const bool hit = hits(cache, std::span(block, kBlock));
      std::free(block);
      return !hit;
    }));
  });
}

void in_cgroup(size_t limit, const std::function<void()>& body) {
  const std::filesystem::path root = "/sys/fs/cgroup";
  if (!std::filesystem::exists("/run/job")) GTEST_SKIP() << "it makes a cgroup, and so runs in the guest";
  std::ofstream(root / "cgroup.subtree_control") << "+memory";
  std::filesystem::create_directory(root / "job");
  ASSERT_TRUE(std::ofstream(root / "job/memory.max") << limit << std::flush);
  in_child([&] {
    std::ofstream(root / "job/cgroup.procs") << 0;
    body();
  });
}

TEST(Peak, UntouchedBufferLeavesRoomInTheCgroup) {
  in_cgroup(kBlock * 7 / 4, [] {
    ASSERT_EQ(pindown_recycle(), 0) << pindown_last_error();
    for (int step = 0; step < 3; ++step) std::free(filled(kBlock));
    void* volatile untouched = std::malloc(kBlock);
    std::free(filled(kBlock));
    std::free(untouched);
  });
}

TEST(Peak, NeighbourInTheCgroupGetsTheMemory) {
  in_cgroup(8 * kBlock, [] {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    const pid_t neighbour = fork();
    if (char go = 0; neighbour == 0) _exit(read(ends[0], &go, 1) == 1 && *filled(7 * kBlock) == 1 ? 0 : 1);
    MockBackend mock;
    Cache cache(mock.backend(), {.max_bytes = PINDOWN_UNLIMITED});
    register_and_free(cache, filled(kBlock));
    ASSERT_EQ(write(ends[1], "!", 1), 1);
    int status = 0;
    while (waitpid(neighbour, &status, WNOHANG) == 0) {  // the block is never idle
      std::free(std::malloc(kBlock));
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    EXPECT_EQ(status, 0);
    EXPECT_GT(recycled(), 0U);
  });
}

TEST(Recycling, BlockStaysOnItsNode) {
  if (!std::filesystem::exists("/run/job") || !std::filesystem::exists("/sys/devices/system/node/node1"))
    GTEST_SKIP() << "it needs the guest that has a NUMA node for each processor";
  const auto move_to = [](int processor) {
    cpu_set_t only{};
    CPU_SET(processor, &only);
    ASSERT_EQ(sched_setaffinity(0, sizeof(only), &only), 0);
  };
  in_child([&] {
    MockBackend mock;
    Cache cache(mock.backend());
    move_to(0);
    const uintptr_t first = register_and_free(cache, filled(kMiB), kMiB);
    move_to(1);
    char* second = filled(kMiB);
    move_to(0);
    register_and_free(cache, second, kMiB);  // its pages are not the freeing thread's
    EXPECT_EQ(recycled(), 0U);
    EXPECT_EQ(register_and_free(cache, filled(kMiB), kMiB), first);
  });
}

}  // namespace
}  // namespace pindown::test
