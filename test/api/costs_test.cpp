// What we cost the program, by counting calls and sleeps. The benchmarks have the times.
#include <linux/userfaultfd.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <atomic>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

class Costs : public testing::Test {
 protected:
  // A probe then fails, so that an acquire which needs one is no hit.
  static void forbid_probes() { filter_ioctl(UFFDIO_WRITEPROTECT, SCMP_ACT_ERRNO(EPERM)); }
  bool kept(std::span<char> bytes) { return hits(cache, bytes) || hits(cache, bytes); }

  MockBackend mock;
  Cache cache{mock.backend(), {PINDOWN_MONITOR_HYBRID, 0, PINDOWN_UNLIMITED}};
};

// Ending the watch is what walks the mapping's page tables.
TEST_F(Costs, LargeMappingStaysWatchedHoweverItsRegionsEnd) {
  const Pages large(1 << 14);
  const std::span piece = large.span(8, 4);
  ASSERT_TRUE(kept(piece));
  large.discard(8, 4);
  cache.progress();
  EXPECT_TRUE(kernel_watches(large.at())) << "after a change";
  ASSERT_TRUE(kept(piece));
  ASSERT_EQ(pindown_evict(cache.get()), 0);
  EXPECT_TRUE(kernel_watches(large.at())) << "after an eviction";
  ASSERT_TRUE(kept(piece));
  cache.flush(piece);
  EXPECT_TRUE(kernel_watches(large.at())) << "after a flush";
  mock.on_pin = [](const MockBackend::Pin&) { return -EIO; };
  EXPECT_THROW(hits(cache, piece), Error);
  EXPECT_TRUE(kernel_watches(large.at())) << "after a failed pin";
  EXPECT_EQ(count_mappings(large.all()), 1U);
  cache.flush(large.all());
  EXPECT_FALSE(kernel_watches(large.at())) << "after a flush of all of it";
}

class SingleUse : public Costs {
 protected:
  struct Unmap {
    void operator()(char* page) const { munmap(page, kPage); }
  };
  using Buffer = std::unique_ptr<char, Unmap>;
  static Buffer map() {
    return Buffer(static_cast<char*>(mmap(nullptr, kPage, kReadWrite, kAnonymous, -1, 0)));
  }
  bool use(const Buffer& buffer) { return cache.acquire({buffer.get(), kPage}, kWrite).kept(); }
  // Returns how many of the buffers were kept at their first use.
  int stream(int buffers, int uses) {
    int count = 0;
    for (int i = 0; i < buffers; ++i) {
      const Buffer buffer = map();
      count += use(buffer) ? 1 : 0;
      for (int again = 1; again < uses; ++again) use(buffer);
    }
    return count;
  }
};

TEST_F(SingleUse, LongStreamOfSuchMappingsNeedsNoWatchAndNoMorePins) {
  EXPECT_EQ(stream(1'000, 1), 256);
  const Stats stats = cache.stats();
  EXPECT_EQ(std::tuple(stats.pins, stats.regions, stats.uncached), std::tuple(1'000U, 0U, 0U));
}

TEST_F(SingleUse, MappingsThatAreUsedAgainAreAlwaysKept) {
  EXPECT_EQ(stream(1'000, 2), 1'000);
  EXPECT_EQ(cache.stats().pins, 1'000U);
}

TEST_F(SingleUse, WrongGuessCostsOnePin) {
  stream(300, 1);
  EXPECT_EQ(stream(100, 3), 99);
  EXPECT_EQ(cache.stats().pins, 300U + 100U + 1U);
}

TEST_F(SingleUse, MappingsThatStayEndTheGuessing) {
  stream(300, 1);
  std::vector<Buffer> buffers(100);
  for (Buffer& buffer : buffers) use(buffer = map());
  for (const Buffer& buffer : buffers) EXPECT_TRUE(use(buffer));
  EXPECT_LE(cache.stats().pins, 300U + 100U + 4U);
}

TEST_F(SingleUse, CallerThatWouldNoticeGetsEveryRegionKept) {
  Listener listener;
  const std::array backends{mock.backend(), mock.backend()};
  cache = Cache::over_domains(backends, {PINDOWN_MONITOR_HYBRID});
  EXPECT_EQ(stream(300, 1), 300) << "with two domains";
  cache = Cache(mock.backend(), {PINDOWN_MONITOR_HYBRID, 0, 1 << 20});
  EXPECT_EQ(stream(300, 1), 300) << "with a hard limit";
  cache = Cache(mock.backend(), {PINDOWN_MONITOR_HYBRID});
  EXPECT_FALSE(cache.lookup({map().get(), 1}, kWrite));
  EXPECT_EQ(stream(300, 1), 300) << "after a lookup";
  cache = Cache(mock.backend(), {PINDOWN_MONITOR_HYBRID});
  cache.listen(listener);
  EXPECT_EQ(stream(300, 1), 300) << "with a listener";
  cache = Cache(mock.backend());
}

// An allocator's arena, with a cached buffer in the middle.
class Purges : public Costs {
 protected:
  static constexpr size_t kPages = 1024;
  static constexpr size_t kBuffer = kPages / 2 + 1;
  Purges() { EXPECT_TRUE(kept(arena.span(kBuffer))); }
  void purge(size_t stride) {
    for (size_t step = 0; step < 2 * kPages; step += stride) {
      if (step % kPages == kBuffer) continue;
      *arena.at(step % kPages) = 1;
      arena.discard(step % kPages);
    }
  }

  const Pages arena{kPages};
};

TEST_F(Purges, OftenDiscardedPartsStayUnwatchedAndTheBufferStillHits) {
  purge(1);
  EXPECT_FALSE(kernel_watches(arena.at(0)) || kernel_watches(arena.at(kPages - 1)));
  EXPECT_TRUE(hits(cache, arena.span(kBuffer)));
  raw_syscall(SYS_madvise, arena.at(kBuffer), kPage, MADV_DONTNEED);
  EXPECT_FALSE(hits(cache, arena.span(kBuffer)));
}

TEST_F(Purges, NeighbourThatIsWatchedOnlyToStayJoinedIsNoDifferent) {
  arena.unmap_and_refill(0, kBuffer - 1);
  ASSERT_TRUE(kernel_watches(arena.at(0)));
  purge(1);
  EXPECT_FALSE(kernel_watches(arena.at(0)));
  EXPECT_TRUE(hits(cache, arena.span(kBuffer)));
  in_child([&] { EXPECT_EQ(count_mappings(arena.all()), 1U); });
}

TEST_F(Purges, BufferInAPurgedPartIsWatchedAgain) {
  purge(1);
  ASSERT_TRUE(kept(arena.span(7)));
  raw_syscall(SYS_madvise, arena.at(7), kPage, MADV_DONTNEED);
  EXPECT_FALSE(hits(cache, arena.span(7)));
}

TEST_F(Purges, ScatteredDiscardsAddFewMappings) {
  purge(2);
  EXPECT_GT(count_mappings(arena.all()), 1U);
  EXPECT_LE(count_mappings(arena.all()), 1U + 2 * 32);
}

TEST_F(Purges, PartThatWasWatchedAgainIsNotSplitWithoutBound) {
  purge(1);
  ASSERT_EQ(mprotect(arena.at(), kPages * kPage, kReadWrite), 0);
  purge(2);
  EXPECT_LE(count_mappings(arena.all()), 1U + 2 * 32);
}

TEST_F(Purges, MappingThatWasOnlyReadJoinsAgain) {
  for (size_t page = 0; page < 200; page += 2) {
    ASSERT_EQ(*static_cast<volatile char*>(arena.at(page)), 0);
    arena.discard(page);
  }
  std::ranges::fill(arena.all(), 1);
  cache.flush();
  ASSERT_EQ(mprotect(arena.at(), kPages * kPage, kReadWrite), 0);
  EXPECT_EQ(count_mappings(arena.all()), 1U);
}

TEST_F(Purges, ChildThatIsForkedDuringDiscardsGetsTheMappingWhole) {
  const std::jthread purger = meanwhile([&] { *arena.at(9) = 1, arena.discard(9); });
  int split = 0;
  for (int child = 0; child < 40; ++child)
    split +=
        in_child([&] { std::fputs(count_mappings(arena.all()) > 1 ? "split" : "", stderr); }).empty() ? 0 : 1;
  EXPECT_LE(split, 4) << "a fork waits only a moment for a thread that has lost its processor";
}

TEST_F(Purges, MappingIsWholeForAForkedChildAndForMremap) {
  purge(2);
  in_child([&] { EXPECT_EQ(count_mappings(arena.all()), 1U); });
  purge(2);
  ASSERT_GT(count_mappings(arena.all()), 1U);
  const Pages target(kPages + 1);
  EXPECT_EQ(
      mremap(arena.at(), kPages * kPage, (kPages + 1) * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, target.at()),
      target.at());
  ASSERT_EQ(mmap(arena.at(), kPages * kPage, PROT_NONE, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0), arena.at());
}

TEST_F(Costs, CallsThroughLibcDoNotSleep) {
  const Pages pages(64);
  ASSERT_TRUE(kept(pages.span(0)));
  const auto sleeps = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  };
  const long before = sleeps();
  for (int round = 0; round < 200; ++round) {
    pages.discard(1 + round % 60);
    pages.unmap_and_refill(1 + round % 60);
  }
  EXPECT_LT(sleeps() - before, 20);
  EXPECT_TRUE(hits(cache, pages.span(0)));
}

TEST_F(Costs, ChangesThatTouchNoRegionEndNone) {
  constexpr size_t kRegions = 2500;
  const Pages pages(4 * kRegions);
  for (size_t i = 0; i < kRegions; ++i) cache.acquire(pages.span(4 * i), kWrite).reset();
  for (size_t i = 0; i < kRegions; ++i) pages.discard(i * 7 % kRegions * 4 + 1);
  for (size_t i = 0; i < kRegions; ++i) raw_syscall(SYS_madvise, pages.at(4 * i + 3), kPage, MADV_DONTNEED);
  EXPECT_EQ(cache.stats().invalidations, 0U);
}

TEST_F(Costs, AfterARawUnmapOnlyMemoryThatNoHookMadeIsProbed) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer maps by raw system calls";
  in_child([&] {
    cache.progress();  // starts the child's own monitor
    const Pages hooked(2);
    auto* raw = reinterpret_cast<char*>(raw_syscall(SYS_mmap, 0, 2 * kPage, kReadWrite, kAnonymous, -1, 0));
    ASSERT_TRUE(kept(hooked.all()) && kept({raw, kPage}));
    raw_syscall(SYS_munmap, raw + kPage, kPage);
    EXPECT_TRUE(hits(cache, {raw, kPage}));
    cache.progress();
    forbid_probes();
    EXPECT_TRUE(hits(cache, hooked.all()));
    EXPECT_FALSE(hits(cache, {raw, kPage}));
  });
}

// The system tests also run this under other allocators, and beside other libraries' hooks.
TEST_F(Costs, HitsMakeNoProbeAfterTheAllocatorHasFreedCachedBlocks) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer maps by raw system calls";
  in_child([&] {
    constexpr size_t kBlock = 40 << 20;  // glibc always returns this much to the kernel
    for (int round = 0; round < 3; ++round) {
      const std::unique_ptr<char, void (*)(void*)> block(static_cast<char*>(std::malloc(kBlock)), std::free);
      ASSERT_TRUE(kept({block.get(), kPage}) && kept(Pages(1).all()));
    }
    const Pages pages(1);
    std::vector<char> block(1 << 20);
    ASSERT_TRUE(kept(pages.all()) && kept(block));
    forbid_probes();
    EXPECT_TRUE(hits(cache, pages.all()));
    EXPECT_TRUE(hits(cache, block));
  });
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

TEST_F(Costs, KernelWithoutQueriesNeedsNoReadOfTheListOfMappings) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer's reports need to read files";
  in_child([&] {
    forbid_mapping_queries();
    cache.progress();
    forbid_system_call("pread64");
    for (const size_t count : {1, 3, 1000}) {
      const Pages pages(count);
      EXPECT_TRUE(kept(pages.span(count / 2)));
      EXPECT_TRUE(kernel_watches(pages.at()) && kernel_watches(pages.at(count - 1)));
      EXPECT_FALSE(kernel_watches(pages.at(count)));
    }
    EXPECT_FALSE(kept(Pages(1, kReadWrite, MAP_SHARED | MAP_ANONYMOUS).all()));
    EXPECT_FALSE(kept(Pages(1, PROT_NONE).all()));
  });
}

}  // namespace
}  // namespace pindown::test
