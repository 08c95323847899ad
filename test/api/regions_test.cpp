// What hits, and when a region ends.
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
  const size_t before = resident_bytes();
  hits(cache, pages.all());
  EXPECT_TRUE(hits(cache, pages.span(1'000'000)));
  EXPECT_LT(resident_bytes(), before + (4 << 20));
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
  EXPECT_LT(resident_bytes(), before + (kThreadSanitizer ? 8 << 20 : 2 << 20));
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
  missed.reset();
  EXPECT_EQ(hit.handle(), nullptr);
}

}  // namespace
}  // namespace pindown::test
