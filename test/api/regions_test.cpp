// What hits, what merges, and when a region ends.
#include <thread>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

using Hits = WithMock;

TEST_F(Hits, NeedContainment) {
  const Pages pages(8);
  EXPECT_FALSE(hits(cache, pages.span(2, 4)));
  EXPECT_TRUE(hits(cache, pages.span(2, 4)));
  EXPECT_TRUE(hits(cache, {pages.at(6) - 1, 1}));
  EXPECT_FALSE(hits(cache, {pages.at(6) - 1, 2}));
  EXPECT_FALSE(hits(cache, {pages.at(2) - 1, 2}));
  EXPECT_EQ(mock.pins(), 3U);
}

TEST_F(Hits, NeedTheSameIovaOffset) {
  const Pages pages(4);
  const Registration first = cache.acquire(pages.all(), kWrite, {.iova = 0});
  EXPECT_EQ(mock.behind(first.handle()).iova, 0U);
  EXPECT_TRUE(hits(cache, pages.span(1), kWrite, {.iova = kPage}));
  EXPECT_FALSE(hits(cache, pages.span(1), kWrite, {.iova = 0}));
  EXPECT_FALSE(hits(cache, pages.span(1)));
  EXPECT_TRUE(hits(cache, pages.span(1), kWrite, {.iova = kPage}));
}

TEST_F(Hits, RightsAlwaysCoverTheRequestWithNoPingPong) {
  const Pages pages(4);
  for (int round = 0; round < 10; ++round) {
    for (const Access access : {Access::remote_read, Access::remote_atomic}) {
      const auto wanted = static_cast<unsigned>(access);
      EXPECT_EQ(mock.behind(cache.acquire(pages.all(), access).handle()).access & wanted, wanted);
    }
  }
  EXPECT_EQ(mock.pins(), 2U);
}

TEST_F(Hits, ModesMustBeEqual) {
  const Pages pages(1);
  EXPECT_FALSE(hits(cache, pages.all(), kWrite | Access::relaxed_ordering));
  EXPECT_FALSE(hits(cache, pages.all(), kWrite));
  EXPECT_TRUE(hits(cache, pages.all(), kRead | Access::relaxed_ordering));
}

TEST_F(Hits, ExactRegistrationIsSharedWithNobody) {
  const Pages pages(2);
  hits(cache, pages.all());
  Registration exact = cache.acquire({pages.at() + 100, 64}, Access::remote_write, {.exact = true});
  EXPECT_EQ(mock.behind(exact.handle()).address, pages.at() + 100);
  EXPECT_EQ(mock.behind(exact.handle()).length, 64U);
  EXPECT_NE(cache.acquire({pages.at() + 100, 64}, Access::remote_write).handle(), exact.handle());
  void* handle = exact.handle();
  exact.reset();
  EXPECT_THROW(mock.behind(handle), std::out_of_range);
}

TEST_F(Hits, ReadOnlyMemoryBesideAWritableRegionGetsReadRights) {
  const Pages pages(4);
  mprotect(pages.at(2), 2 * kPage, PROT_READ);
  mock.on_pin = [&](const MockBackend::Pin& pin) {
    return pin.access != 0 && pin.address + pin.length > pages.at(2) ? -EFAULT : 0;
  };
  hits(cache, pages.span(0, 2), kWrite);
  EXPECT_EQ(mock.behind(cache.acquire(pages.span(1, 3), kRead).handle()).access, 0U);
  EXPECT_TRUE(hits(cache, pages.span(2, 2), kRead));
  EXPECT_TRUE(hits(cache, pages.span(0, 2), kWrite));
}

TEST_F(Hits, HugeRegionCostsNoMemoryForEachPage) {
  const Pages pages((size_t{64} << 30) / kPage);
  Cache roomy(mock.backend(), {.max_bytes = PINDOWN_UNLIMITED});
  const size_t before = resident_bytes();
  hits(roomy, pages.all());
  EXPECT_TRUE(hits(roomy, pages.span(1'000'000)));
  EXPECT_LT(resident_bytes(), before + (4 << 20));
}

using Merging = WithMock;

TEST_F(Merging, JoinsOverlappingRegions) {
  const Pages pages(3);
  hits(cache, pages.span(0, 2));
  hits(cache, pages.span(1, 2));
  EXPECT_TRUE(hits(cache, pages.all()));
  EXPECT_EQ(mock.live(), 1U);
  EXPECT_EQ(cache.stats().merges, 1U);
}

TEST_F(Merging, SpreadsRemoteRightsOnlyOnRequest) {
  const Pages pages(3);
  Cache generous(mock.backend(), {.flags = PINDOWN_MERGE_RIGHTS});
  for (Cache* one : {&cache, &generous}) {
    hits(*one, pages.span(0, 2), kWrite);
    const Registration remote = one->acquire(pages.span(1, 2), Access::remote_write);
    EXPECT_EQ(mock.behind(remote.handle()).address, pages.at(one == &generous ? 0 : 1));
  }
}

TEST_F(Merging, AdjacentPiecesAndSlidingWindowsPinALinearAmount) {
  const Pages array((size_t{32} << 20) / kPage);
  const size_t size = array.all().size();
  for (const auto& [window, step] : {std::pair{32 << 10, 32 << 10}, {1 << 20, 32 << 10}}) {
    cache.flush();
    const size_t before = mock.bytes_ever();
    size_t asked = 0;
    for (size_t at = 64; at + window <= size; at += step, asked += window) {
      const Registration held = cache.acquire(array.all().subspan(at, window), kWrite);
      ASSERT_LE(pindown_region_length(held.get()), 2 * (window + kPage));
    }
    EXPECT_LE(mock.bytes_ever() - before, 2 * asked);
    EXPECT_LE(mock.bytes(), 3 * size);
    EXPECT_LE(mock.live(), 2 * size / window);
  }
}

using Ending = WithMock;

TEST_F(Ending, ChangeAfterAnEvictionStillReachesTheOverlappingRegion) {
  const Pages pages(3);
  hits(cache, pages.span(0, 2), Access::remote_read);
  {
    const Registration other = cache.acquire(pages.span(1, 2), kWrite);
    ASSERT_EQ(pindown_evict(cache.get()), 0);
    EXPECT_TRUE(refused(pindown_evict(cache.get()), ENOENT, "idle"));
  }
  pages.unmap_and_refill(1);
  EXPECT_EQ(cache.stats().invalidations, 1U);
  EXPECT_FALSE(hits(cache, pages.span(2)));
}

TEST_F(Ending, HolderOutlivesAChangeAndMayReleaseOnAnotherThread) {
  const Pages pages(64);
  hits(cache, pages.all());
  Registration held = cache.acquire(pages.span(0, 2), kWrite);
  pages.discard(40, 8);
  EXPECT_FALSE(hits(cache, pages.span(0, 2)));
  EXPECT_EQ(mock.behind(held.handle()).length, 64 * kPage);
  EXPECT_EQ(cache.stats().regions, 2U);
  std::thread([&] { held.reset(); }).join();
  EXPECT_EQ(mock.live(), 1U);
}

TEST_F(Ending, ChangeDuringThePinIsNotKept) {
  const Pages pages(2);
  mock.on_pin = [&](const MockBackend::Pin&) { return pages.discard(1), 0; };
  hits(cache, pages.all());
  EXPECT_EQ(mock.live(), 0U);
  EXPECT_EQ(cache.stats().uncached, 1U);
}

TEST_F(Ending, OneUnmapEndsThousandsOfRegions) {
  const Pages pages(10'000);
  for (size_t page = 0; page < 10'000; page += 2) hits(cache, pages.span(page));
  ASSERT_EQ(mock.live(), 5'000U);
  pages.unmap_and_refill(0, 10'000);
  EXPECT_EQ(cache.stats().invalidations, 5'000U);
  EXPECT_EQ(mock.live(), 0U);
}

TEST_F(Ending, FloodOfChangesLosesNoneInFlatMemory) {
  constexpr size_t kRegions = 3'000;
  const Pages pages(2 * kRegions);
  for (size_t i = 0; i < kRegions; ++i) hits(cache, pages.span(2 * i));
  const size_t before = resident_bytes();
  for (size_t i = 0; i < 10'000; ++i) pages.discard(2 * (i * 7 % kRegions));
  EXPECT_LT(resident_bytes(), before + (2 << 20));
  EXPECT_EQ(cache.stats().invalidations, kRegions);
}

TEST_F(Ending, FlushUnpinsIdleRegionsNowAndHeldOnesAtTheirRelease) {
  const Pages pages(6);
  hits(cache, pages.span(0));
  hits(cache, pages.span(4));
  Registration held = cache.acquire(pages.span(2), kWrite);
  cache.flush(pages.span(0, 3));
  EXPECT_EQ(mock.live(), 2U);
  held.reset();
  EXPECT_EQ(mock.live(), 1U);
  EXPECT_TRUE(hits(cache, pages.span(4)));
  cache.flush();
  EXPECT_EQ(mock.live(), 0U);
  EXPECT_FALSE(kernel_watches(pages.at()));
}

TEST_F(Ending, DescriptorAsksAnEventLoopToUnpinDeadRegions) {
  const Pages pages(16);
  const int fd = cache.fd();
  hits(cache, pages.all());
  EXPECT_FALSE(readable(fd));
  pages.unmap_and_refill(0, 16);
  ASSERT_TRUE(readable(fd));
  EXPECT_EQ(mock.live(), 1U);
  cache.progress();
  EXPECT_EQ(mock.live(), 0U);
  EXPECT_FALSE(readable(fd));
}

TEST_F(Ending, ProgressThreadUnpinsInAnIdleProcess) {
  Cache tidy(mock.backend(), {.flags = PINDOWN_PROGRESS_THREAD});
  const Pages pages(16);
  hits(tidy, pages.all());
  ASSERT_EQ(mock.live(), 1U);
  pages.unmap_and_refill(0, 16);
  EXPECT_TRUE(eventually([&] { return mock.live() == 0; }));
}

TEST_F(Ending, DestroyUnpinsHeldRegionsAndTheirReleaseStaysSafe) {
  const Pages pages(2);
  auto brief = std::make_unique<Cache>(mock.backend());
  Registration missed = brief->acquire(pages.all(), kWrite);
  Registration hit = brief->acquire(pages.all(), kWrite);
  brief.reset();
  EXPECT_EQ(mock.live(), 0U);
  EXPECT_FALSE(kernel_watches(pages.at()));
  missed.reset();
  EXPECT_EQ(hit.handle(), nullptr);
}

using Budget = WithMock;

TEST_F(Budget, IsOnByDefault) {
  EXPECT_LE(cache.stats().max_bytes, sysconf(_SC_PHYS_PAGES) * kPage / 2);
  pindown_backend small_device = mock.backend();
  small_device.max_regions = 1000;
  Cache one_of_four(small_device, {.local_ranks = 4});
  EXPECT_EQ(one_of_four.stats().max_regions, 250U);
  EXPECT_LE(one_of_four.stats().max_bytes, sysconf(_SC_PHYS_PAGES) * kPage / 8);
}

TEST_F(Budget, EvictsIdleRegionsAndRefusesToPassHeldOnes) {
  const Pages pages(32);
  for (const auto& [options, name] : {std::pair{Options{.max_bytes = 4 * kPage}, "PINDOWN_MAX_BYTES"},
                                      {Options{.max_regions = 4}, "PINDOWN_MAX_REGIONS"}}) {
    Cache tight(mock.backend(), options);
    for (size_t page = 0; page < 32; page += 2) hits(tight, pages.span(page));
    EXPECT_EQ(tight.stats().evictions, 12U);
    std::vector<Registration> held;
    for (size_t page = 0; page < 8; page += 2) held.push_back(tight.acquire(pages.span(page), kWrite));
    pages.discard(0);  // a dead region counts too
    pindown_region* region = nullptr;
    EXPECT_TRUE(refused(pindown_acquire(tight.get(), pages.at(20), 1, 0, &region), ENOMEM, name));
    EXPECT_EQ(mock.peak_bytes(), 4 * kPage);
  }
}

TEST_F(Budget, SoftOneRegistersWithoutKeeping) {
  const Pages pages(8);
  Cache soft(mock.backend(), {.flags = PINDOWN_SOFT_BUDGET, .max_bytes = 2 * kPage});
  hits(soft, pages.all());
  EXPECT_EQ(mock.live(), 0U);
  EXPECT_STREQ(soft.stats().uncached_reason, "it did not fit in the budget");
}

TEST_F(Budget, HotSetKeepsHittingBesideAStreamOfHugeBuffers) {
  constexpr size_t kHuge = 400;
  const Pages hot(32);
  const Pages stream(100 * kHuge);
  Cache tight(mock.backend(), {.max_bytes = 1000 * kPage});
  for (size_t huge = 0; huge < 100; ++huge) {
    for (size_t page = 0; page < 32 && huge % 3 == 0; page += 2)
      EXPECT_EQ(hits(tight, hot.span(page)), huge > 0);
    hits(tight, stream.span(huge * kHuge, kHuge));
  }
  EXPECT_LE(mock.peak_bytes(), 1000 * kPage);
}

TEST(PinLimit, EvictsIdleRegionsThenFailsNamingTheLimit) {
  in_child([] {
    constexpr size_t kLimit = 4 << 20;
    const size_t piece = kLimit / 8 / kPage;
    become_unprivileged(kLimit);
    wire::UringWire wire;
    EXPECT_EQ(Cache(wire.backend()).stats().max_bytes, kLimit / 4 * 3);
    Cache cache(wire.backend(), {.max_bytes = PINDOWN_UNLIMITED});
    const Pages pages(12 * piece);
    madvise(pages.at(), pages.all().size(), MADV_NOHUGEPAGE);  // io_uring charges a huge page whole
    for (size_t i = 0; i < 12; ++i) ASSERT_TRUE(sends_fresh(cache, wire, pages.span(i * piece, piece)));
    EXPECT_GE(cache.stats().evictions, 4U);

    std::vector<Registration> held;
    std::error_code error;
    for (size_t i = 0; i < 9 && !error; ++i)
      held.push_back(cache.acquire(pages.span(i * piece, piece), kWrite, error));
    EXPECT_TRUE(refused(-error.value(), ENOMEM, "RLIMIT_MEMLOCK is 4194304"));
    held.clear();
    cache.flush();
    EXPECT_EQ(cache.stats().pins, cache.stats().unpins);
  });
}

}  // namespace
}  // namespace pindown::test
