// The kinds of memory that a program has, and what watching them does to it.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include <optional>

#include "support/mock_backend.hpp"

extern "C" char edata;

namespace pindown::test {
namespace {

using Memory = WithRealPins;

TEST_F(Memory, RangeThatOverlapsAPartlyProtectedRegionIsCached) {
  const Pages pages(6);
  ASSERT_TRUE(fresh(pages.span(0, 4)));
  mprotect(pages.at(), kPage, PROT_NONE);
  EXPECT_TRUE(fresh(pages.span(3, 3)));
  EXPECT_TRUE(hits(cache, pages.span(3, 3)));
}

TEST_F(Memory, TwoSmallPiecesOfOnePageShareARegion) {
  const Pages pages(1);
  EXPECT_TRUE(fresh(pages.all().subspan(64, 64)));
  EXPECT_TRUE(fresh(pages.all().subspan(1024, 64)));
  EXPECT_EQ(cache.stats().pins, 1U);
}

TEST_F(Memory, UnalignedPieceOfAHugetlbMappingIsCovered) {
  constexpr size_t kHuge = 2 << 20;
  void* huge = mmap(nullptr, kHuge, kReadWrite, kAnonymous | MAP_HUGETLB, -1, 0);
  if (huge == MAP_FAILED) GTEST_SKIP() << "no huge page is reserved here; the guest has some";
  const std::span piece(static_cast<char*>(huge) + 12'345, 4096);
  EXPECT_TRUE(fresh(piece));
  EXPECT_TRUE(hits(cache, piece));
  if (kernel_is_before("5.19")) {  // it cannot discard such a mapping
    ASSERT_EQ(mmap(huge, kHuge, kReadWrite, kAnonymous | MAP_HUGETLB | MAP_FIXED, -1, 0), huge);
  } else {
    ASSERT_EQ(madvise(huge, kHuge, MADV_DONTNEED), 0);
  }
  EXPECT_TRUE(fresh(piece));
  EXPECT_EQ(munmap(huge, kHuge), 0);
}

TEST_F(Memory, StackAndStaticDataAreKept) {
  static std::array<char, 1 << 16> zeroed;
  std::array<char, 1 << 14> automatic{};
  for (const std::span<char> bytes : {std::span<char>(zeroed).last(1 << 15), std::span<char>(automatic)}) {
    EXPECT_TRUE(fresh(bytes));
    EXPECT_TRUE(hits(cache, bytes));
  }
}

TEST_F(Memory, ProgramCanGrowAMappingOfWhichAPieceIsCached) {
  for (const pindown_monitor_kind monitor : {PINDOWN_MONITOR_AUTO, PINDOWN_MONITOR_UFFD}) {
    cache.flush();
    Cache watching(channel.backend(), {monitor});
    auto* before = static_cast<char*>(mmap(nullptr, 16 * kPage, kReadWrite, kAnonymous, -1, 0));
    ASSERT_TRUE(sends_fresh(watching, channel, {before + 4 * kPage, kPage}));
    auto* after = static_cast<char*>(mremap(before, 16 * kPage, 4096 * kPage, MREMAP_MAYMOVE));
    ASSERT_NE(after, MAP_FAILED);
    for (const size_t page : {4, 4000}) {
      EXPECT_TRUE(sends_fresh(watching, channel, {after + page * kPage, kPage}));
      madvise(after + page * kPage, kPage, MADV_DONTNEED);
      EXPECT_TRUE(sends_fresh(watching, channel, {after + page * kPage, kPage}));
    }
    munmap(after, 4096 * kPage);
  }
}

TEST_F(Memory, TwoCachesOnOneBufferBothHearOfAChange) {
  const Pages pages(4);
  RealPins other_channel;
  std::optional<Cache> other(other_channel.backend());
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(fresh(pages.all()));
    EXPECT_TRUE(sends_fresh(*other, other_channel, pages.all()));
    pages.unmap_and_refill(1);
  }
  EXPECT_TRUE(fresh(pages.all()));
  EXPECT_TRUE(sends_fresh(*other, other_channel, pages.all()));
  other.reset();
  inline_syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED);
  EXPECT_TRUE(fresh(pages.all()));
}

using Watches = WithMock;

TEST_F(Watches, ConstantDataAndTheArrayAtTheStartOfBssAreKept) {
  if (kThreadSanitizer) GTEST_SKIP() << "the backstop does not take such memory";
  static constexpr std::array<char, 1 << 16> kConstant{1};
  // The end of the initialised data shares its page with the start of the rest.
  for (const Bytes bytes : {Bytes(kConstant), Bytes(&edata, 2 * kPage)}) {
    hits(cache, bytes, kRead);
    EXPECT_TRUE(hits(cache, bytes, kRead)) << cache.stats().uncached_reason;
  }
}

TEST_F(Watches, InitialisedDataOfALoadedObjectIsKept) {
  if (kThreadSanitizer) GTEST_SKIP() << "the backstop does not take such memory";
  static std::array<char, 1 << 18> data{1};
  hits(cache, std::span(data).subspan(1 << 16, 1 << 16));
  EXPECT_TRUE(hits(cache, std::span(data).subspan(1 << 16, 1 << 16)));
}

TEST_F(Watches, RangeThatAnotherUserfaultfdOwnsIsKeptUnlessItNeedsTheBackstop) {
  Cache strict(mock.backend(), {PINDOWN_MONITOR_STRICT});
  const Pages pages(4);
  const int foreign = open_userfaultfd();
  uffdio_api api{UFFD_API, 0, 0};
  uffdio_register range{{reinterpret_cast<uintptr_t>(pages.at()), 4 * kPage}, UFFDIO_REGISTER_MODE_WP, 0};
  ASSERT_EQ(ioctl(foreign, UFFDIO_API, &api) | ioctl(foreign, UFFDIO_REGISTER, &range), 0);
  EXPECT_FALSE(kept(strict, pages.all()));
  EXPECT_EQ(kept(cache, pages.all()), !kThreadSanitizer);
  EXPECT_TRUE(is_armed(pages.at())) << "its watch was ended";
  close(foreign);
}

TEST_F(Watches, DeviceMappingsAndUnbackedAddressesGoToTheBackendEachTime) {
  const Uring uring;
  const Pages reserved(4, PROT_NONE);
  const std::array<const void*, 3> addresses{uring.ring()->sq.sqes, reserved.at(),
                                             reinterpret_cast<void*>(kPage)};
  for (const void* address : addresses) {
    EXPECT_FALSE(hits(cache, {address, 64}));
    EXPECT_FALSE(hits(cache, {address, 64}));
  }
  EXPECT_EQ(mock.pins(), 6U);
  EXPECT_EQ(mock.live(), 0U);
}

TEST_F(Watches, ProcessCountsWhatWasNotKeptForEachReason) {
  hits(cache, Pages(1, PROT_NONE).all());
  in_child([&] {
    const Pages reserved(4, PROT_NONE);
    for (int use = 0; use < 3; ++use) hits(cache, reserved.all());
    hits(cache, {reinterpret_cast<void*>(kPage), 1});
    std::array<pindown_uncached, 4> reasons{};
    ASSERT_EQ(pindown_process_uncached(reasons.data(), reasons.size()), 2);
    EXPECT_NE(std::string(reasons[0].reason).find("inaccessible"), std::string::npos);
    EXPECT_EQ(std::tuple(reasons[0].count, reasons[0].bytes, reasons[1].count), std::tuple(3, 12 * kPage, 1));
    EXPECT_EQ(pindown_process_uncached(reasons.data(), 1), 1);
    EXPECT_TRUE(refused(pindown_process_uncached(nullptr, 1), EINVAL, "NULL"));
  });
}

TEST_F(Watches, ScatteredPiecesLeaveTheCountOfMappingsAlone) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer maps memory of its own as the cache grows";
  const Pages pages(200'000);
  Cache small(mock.backend(), {.max_bytes = PINDOWN_UNLIMITED, .max_regions = 40'000});
  const size_t before = count_mappings();
  for (size_t page = 0; page < 200'000; page += 2) small.acquire(pages.span(page), kWrite).reset();
  EXPECT_EQ(small.stats().evictions, 60'000U);
  EXPECT_LT(count_mappings(), before + 100);
}

TEST_F(Watches, OurOwnMemoryTakesNoAddressThatTheProgramWouldGet) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer leaves no addresses to spare";
  const auto next_address = [] {
    void* page = mmap(nullptr, kPage, kReadWrite, kAnonymous, -1, 0);
    munmap(page, kPage);
    return page;
  };
  in_child([&] {
    const void* before = next_address();
    const Cache other(mock.backend(), {PINDOWN_MONITOR_NONE});
    EXPECT_EQ(next_address(), before);
  });
}

TEST_F(Watches, CollapseWorksAsItWouldWithoutUs) {
  constexpr int kCollapse = 25;
  constexpr size_t kHuge = 2 << 20;
  std::array<int, 2> results{};
  for (const bool cached : {false, true}) {
    const Pages pages(2 * kHuge / kPage);
    char* aligned = pages.at() + -reinterpret_cast<uintptr_t>(pages.at()) % kHuge;
    *aligned = 1;
    if (cached) hits(cache, {aligned, 1});
    results[cached] = madvise(aligned, kHuge, kCollapse) != 0 && errno == EBUSY;
  }
  EXPECT_EQ(results[0], results[1]);
}

TEST_F(Watches, FailingCallsFailAsTheyWouldWithoutUs) {
  const Pages pages(2);
  hits(cache, pages.all());
  EXPECT_EQ(munmap(pages.at() + 1, kPage), -1);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(madvise(reinterpret_cast<void*>(kPage), kPage, MADV_DONTNEED), -1);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_TRUE(hits(cache, pages.all()));
  errno = EDOM;
  pages.discard(0);
  EXPECT_EQ(errno, EDOM);
}

}  // namespace
}  // namespace pindown::test
