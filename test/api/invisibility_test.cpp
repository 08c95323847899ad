// The program's calls give the results that they would without us.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <ucontext.h>

#include <barrier>

#include "support/with_doubt.hpp"
#include "tool/check/memory.hpp"

namespace pindown::test {
namespace {

using Invisible = WithAndWithoutDoubt;

void map_fixed(char* at, int protection, int flags = 0, size_t bytes = kPage) {
  ASSERT_EQ(mmap(at, bytes, protection, kAnonymous | MAP_NORESERVE | MAP_FIXED | flags, -1, 0), at);
}

// Whether one mremap can move and grow the bytes, and they arrive. It leaves a reservation in their place.
testing::AssertionResult can_be_resized(std::span<char> bytes) {
  const std::string before(bytes.begin(), bytes.end());
  void* moved = mremap(bytes.data(), bytes.size(), 3 * bytes.size(), MREMAP_MAYMOVE);
  if (moved == MAP_FAILED) return testing::AssertionFailure() << "mremap: " << std::strerror(errno);
  const bool same = std::string_view(static_cast<char*>(moved), bytes.size()) == before &&
                    static_cast<char*>(moved)[3 * bytes.size() - 1] == 0;
  munmap(moved, 3 * bytes.size());
  map_fixed(bytes.data(), PROT_NONE, 0, bytes.size());
  return same ? testing::AssertionSuccess() : testing::AssertionFailure() << "the bytes have changed";
}

// NVIDIA's driver refuses an armed mapping, and CRIU a process that has a userfaultfd.
TEST_P(Invisible, OnlyAProcessWithDoubtGetsAUserfaultfdAndAThread) {
  with_mock([](Cache& cache) {
    const size_t threads = threads_of(getpid()).size();
    std::vector<char> block(1 << 20);
    std::array<char, 100> automatic{};
    ASSERT_TRUE(kept(cache, block) && kept(cache, automatic));
    EXPECT_EQ(is_armed(block.data()), has_doubt());
    EXPECT_EQ(count_descriptors("userfaultfd") != 0, has_doubt());
    EXPECT_TRUE(has_doubt() || threads_of(getpid()).size() == threads);
  });
}

TEST_P(Invisible, BufferThatGrowsBothWaysStaysOneMapping) {
  using Way = void(char* page);
  for (Way* make : std::initializer_list<Way*>{
           [](char* page) { mprotect(page, kPage, kReadWrite); },
           [](char* page) { map_fixed(page, kReadWrite); },
           [](char* page) { map_fixed(page, PROT_NONE), mprotect(page, kPage, kReadWrite); },
           [](char* page) { munmap(page, kPage), map_fixed(page, kReadWrite); }}) {
    with_mock([&](Cache& cache) {
      constexpr size_t kSteps = 50;
      const Pages reserved(2 * kSteps, PROT_NONE);
      for (size_t step = 0; step < kSteps; ++step) {
        for (const size_t page : {kSteps + step, kSteps - step - 1}) {
          make(reserved.at(page));
          *reserved.at(page) = 1;
          ASSERT_TRUE(kept(cache, reserved.span(page)));
        }
      }
      EXPECT_EQ(count_mappings(reserved.all()), 1U);
    });
  }
}

// With the backstop, each of these leaves the two parts as two mappings.
TEST_P(Invisible, BufferThatGrewFilledOrLockedOrUnseenCanBeResized) {
  for (const int flags : {MAP_POPULATE, MAP_LOCKED, 0}) {
    with_mock([&](Cache& cache) {
      const Pages reserved(3, PROT_NONE);
      const int all_flags = kAnonymous | MAP_NORESERVE | MAP_FIXED | flags;
      map_fixed(reserved.at(0), kReadWrite, flags);
      *reserved.at(0) = 1;
      ASSERT_TRUE(kept(cache, reserved.span(0)));
      if (flags != 0) map_fixed(reserved.at(1), kReadWrite, flags);
      if (flags == 0) raw(SYS_mmap, reserved.at(1), kPage, kReadWrite, all_flags, -1, 0);
      *reserved.at(1) = 2;
      EXPECT_EQ(mremap(reserved.at(0), 2 * kPage, 3 * kPage, 0), MAP_FAILED);
      EXPECT_EQ(errno, ENOMEM);
      EXPECT_TRUE(can_be_resized(reserved.span(0, 2)));
    });
  }
}

TEST_P(Invisible, ResizeAcrossUnlikeMappingsStillFails) {
  with_mock([](Cache& cache) {
    const Pages pages(2);
    ASSERT_TRUE(kept(cache, pages.span(0)));
    mprotect(pages.at(1), kPage, PROT_READ);
    EXPECT_EQ(mremap(pages.at(), 2 * kPage, 4 * kPage, MREMAP_MAYMOVE), MAP_FAILED);
    EXPECT_EQ(errno, EFAULT);
  });
}

TEST_P(Invisible, ArenaWhosePartsThreadsResetCanBeResized) {
  with_mock([](Cache& cache) {
    constexpr size_t kThreads = 8;
    for (int round = 0; round < 30; ++round) {
      const Pages arena(4 * kThreads + 1);
      std::ranges::fill(arena.all(), 1);
      hits(cache, arena.span(4 * kThreads));
      std::barrier start(kThreads);
      std::vector<std::jthread> threads;
      for (size_t i = 0; i < kThreads; ++i) {
        threads.emplace_back([&, part = arena.at(4 * i)] {
          start.arrive_and_wait();
          for (int resets = 0; resets < 10; ++resets) map_fixed(part, kReadWrite, 0, 4 * kPage), *part = 2;
        });
      }
      threads.clear();
      ASSERT_TRUE(can_be_resized(arena.all())) << "in round " << round;
    }
  });
}

TEST_P(Invisible, ArenaThatWasOftenDiscardedIsWholeForARawMremapAndForAChild) {
  with_mock([](Cache& cache) {
    const Pages arena(256);
    std::ranges::fill(arena.all(), 1);
    ASSERT_TRUE(kept(cache, arena.span(0)));
    for (size_t page = 2; page < 256; page += 2) arena.discard(page);
    in_child([&] { EXPECT_EQ(count_mappings(arena.all()), 1U); });
    const Pages target(257);
    EXPECT_EQ(
        raw(SYS_mremap, arena.at(), 256 * kPage, 257 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, target.at()),
        reinterpret_cast<long>(target.at()));
    map_fixed(arena.at(), PROT_NONE, 0, 256 * kPage);
  });
}

TEST_P(Invisible, HeapGrowsWithNoNewMappings) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer's allocator maps memory in its own way";
  with_mock([](Cache& cache) {
    std::vector<std::vector<char>> blocks;
    const auto grow = [&] {
      for (int i = 0; i < 3000; ++i) cache.acquire(blocks.emplace_back(8192, 1), kWrite).reset();
    };
    const size_t before = count_mappings();
    grow();                     // by brk
    std::jthread(grow).join();  // by mprotect
    EXPECT_LT(count_mappings(), before + 30);
    EXPECT_EQ(cache.stats().uncached, 0U);
  });
}

size_t size_of_own_stack() {
  pthread_attr_t attributes;
  size_t size = 0;
  pthread_getattr_np(pthread_self(), &attributes);
  pthread_attr_getstacksize(&attributes, &size);
  pthread_attr_destroy(&attributes);
  return size;
}

[[gnu::noinline]] void grow_the_stack() {
  std::array<volatile char, 1 << 20> frame;
  for (size_t at = frame.size(); at > 0; at -= 1024) frame[at - 1] = 1;
}

TEST_P(Invisible, StackThatGrewAfterASendKeepsItsSize) {
  with_mock(
      [](Cache& cache) {
        const size_t before = size_of_own_stack();
        std::array<char, 64> message{};
        ASSERT_TRUE(kept(cache, message));
        grow_the_stack();
        for (int i = 0; i < 16; ++i) hits(cache, Pages(1).all());
        cache.flush();
        EXPECT_EQ(size_of_own_stack(), before);
      },
      4);
}

TEST_P(Invisible, FiberWithASmallStackCanSendFromAFileAndUnmapIt) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer needs large stacks";
  in_child([] {
    static pindown_cache* handle;
    static std::array<check::MappedFile, 2> files;
    const pindown_backend idle = plain_backend(
        nullptr, [](auto...) { return 0; }, [](auto...) {});
    with_backend(idle, [](Cache& cache) {
      files = {check::map_local_file(), check::map_window()};
      handle = cache.get();
      ASSERT_TRUE(kept(cache, Pages(1).all()));
      const Pages stack(std::max<size_t>(8192 / kPage, 1));
      ucontext_t caller{};
      ucontext_t fiber{};
      getcontext(&fiber);
      fiber.uc_stack = {stack.at(), 0, stack.all().size()};
      fiber.uc_link = &caller;
      makecontext(
          &fiber,
          [] {
            for (const check::MappedFile& file : files) {
              pindown_region* region = nullptr;
              for (int use = 0; use < 2 && pindown_acquire(handle, file.at, 1, 0, &region) == 0; ++use)
                pindown_release(handle, region);
              munmap(file.at, file.size);
            }
          },
          0);
      swapcontext(&caller, &fiber);
      EXPECT_EQ(cache.stats().hits + cache.stats().misses, 6U);
    });
  });
}

TEST_P(Invisible, ProgramsOwnUserfaultfdGetsTheMemoryThatItAsksFor) {
  with_real_pins([](Cache& cache, RealPins& channel) {
    const Pages pages(8);
    const int own = open_userfaultfd();
    uffdio_api api{UFFD_API, 0, 0};
    ASSERT_EQ(ioctl(own, UFFDIO_API, &api), 0);
    for (const size_t page : {0, 5}) ASSERT_TRUE(sends_fresh(cache, channel, pages.span(page)));

    uffdio_register half{{reinterpret_cast<uintptr_t>(pages.at(4)), 4 * kPage}, UFFDIO_REGISTER_MODE_WP, 0};
    ASSERT_EQ(inline_syscall(SYS_ioctl, own, UFFDIO_REGISTER, &half), 0);
    EXPECT_TRUE(hits(cache, pages.span(0)));
    raw(SYS_madvise, pages.at(), 8 * kPage, MADV_DONTNEED);
    for (const size_t page : {0, 5}) EXPECT_TRUE(sends_fresh(cache, channel, pages.span(page)));
    pages.discard(0, 8);
    EXPECT_TRUE(is_armed(pages.at(5))) << "the program's registration was ended";

    ASSERT_EQ(ioctl(own, UFFDIO_UNREGISTER, &half.range), 0);
    EXPECT_TRUE(sends_fresh(cache, channel, pages.span(5)));
    EXPECT_TRUE(hits(cache, pages.span(5)));
  });
  with_mock([](Cache& cache) {
    hits(cache, {check::initialised_data(), 1});
    EXPECT_FALSE(is_armed(check::initialised_data())) << "it could never be given back";
  });
}

RUN_WITH_AND_WITHOUT_DOUBT(Invisible);

}  // namespace
}  // namespace pindown::test
