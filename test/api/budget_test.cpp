// Budgets, and the system's pin limit.
#include <sched.h>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

using Budget = WithMock;

size_t physical_pages() { return sysconf(_SC_PHYS_PAGES); }

TEST_F(Budget, IsOnByDefault) {
  EXPECT_LE(Cache(mock.backend()).stats().max_bytes, physical_pages() * kPage / 2);
  pindown_backend small_device = mock.backend();
  small_device.max_regions = 1000;
  Cache one_of_four(small_device, {.local_ranks = 4});
  EXPECT_EQ(one_of_four.stats().max_regions, 250U);
  EXPECT_LE(one_of_four.stats().max_bytes, physical_pages() * kPage / 8);
}

TEST_F(Budget, HasALimitOnRegionsWhateverIsAsked) {
  EXPECT_EQ(Cache(mock.backend(), {.max_regions = PINDOWN_UNLIMITED}).stats().max_regions, 4'000'000U);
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
  EXPECT_TRUE(std::string_view(soft.stats().uncached_reason).starts_with("it did not fit in the budget"));
}

TEST_F(Budget, IdleRegionBehindManyHeldOnesIsFound) {
  constexpr size_t kHeld = 1'000;
  const Pages pages(2 * kHeld + 4);
  for (const uint32_t flags : {0U, uint32_t{PINDOWN_SOFT_BUDGET}}) {
    Cache full(mock.backend(), {.flags = flags, .max_bytes = (kHeld + 1) * kPage});
    std::vector<Registration> held;
    for (size_t i = 0; i < kHeld; ++i) held.push_back(full.acquire(pages.span(2 * i), kWrite));
    hits(full, pages.span(2 * kHeld));
    hits(full, pages.span(2 * kHeld + 2));
    EXPECT_EQ(full.stats().evictions, 1U);
    EXPECT_TRUE(hits(full, pages.span(2 * kHeld + 2)));
  }
}

TEST_F(Budget, HeldWindowLargerThanItServesHitsAndLeavesRoomForOthers) {
  const Pages window(physical_pages() / 100 * 55);
  const Pages beside(2);
  for (const uint64_t max_bytes : {PINDOWN_AUTO, uint64_t{64} * kPage}) {
    Cache soft(mock.backend(), {.flags = PINDOWN_SOFT_BUDGET, .max_bytes = max_bytes});
    const size_t before = mock.pins();
    Registration held = soft.acquire(window.all(), kWrite);
    for (size_t i = 0; i < 1'000; ++i) {
      EXPECT_TRUE(hits(soft, window.span(i)));
      EXPECT_EQ(hits(soft, beside.all()), i > 0);
    }
    EXPECT_EQ(mock.pins() - before, 2U);
    held.reset();
    EXPECT_EQ(mock.bytes(), beside.all().size());
  }
}

TEST_F(Budget, IdleRegionsKeepAnEighthAndGiveItBackAfterwards) {
  const Pages pages(400);
  Cache soft(mock.backend(), {.flags = PINDOWN_SOFT_BUDGET, .max_bytes = 64 * kPage});
  Registration held = soft.acquire(pages.span(0, 64), kWrite);
  for (size_t page = 100; page < 400; page += 2) hits(soft, pages.span(page));
  EXPECT_EQ(mock.bytes(), (64 + 8) * kPage);
  held.reset();
  EXPECT_LE(mock.bytes(), 64 * kPage);
}

TEST_F(Budget, NeverAsksForMoreRegionsThanTheBackendHasWhileOneIsIdle) {
  pindown_backend backend = mock.backend();
  backend.max_regions = 64;
  Cache own(backend);
  const Pages pages(200);
  std::vector<Registration> held;
  for (size_t i = 0; i < 62; ++i) held.push_back(own.acquire(pages.span(2 * i), kWrite));
  for (size_t i = 62; i < 100; ++i) hits(own, pages.span(2 * i));
  EXPECT_EQ(mock.peak_bytes(), 64 * kPage);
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
    loopback::UringChannel channel;
    EXPECT_EQ(Cache(channel.backend()).stats().max_bytes, kLimit / 4 * 3);
    Cache cache(channel.backend(), {.max_bytes = PINDOWN_UNLIMITED});
    const Pages pages(12 * piece);
    madvise(pages.at(), pages.all().size(), MADV_NOHUGEPAGE);  // io_uring charges a huge page whole
    for (size_t i = 0; i < 12; ++i) ASSERT_TRUE(sends_fresh(cache, channel, pages.span(i * piece, piece)));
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

// Root in a rootless container has CAP_IPC_LOCK, but the kernel asks for it in the first user namespace.
TEST(PinLimit, HoldsInsideAUserNamespace) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer's thread keeps a process from changing its namespace";
  const std::string said = in_child([] {
    constexpr size_t kLimit = 4 << 20;
    become_unprivileged(kLimit);
    if (unshare(CLONE_NEWUSER) != 0) return std::perror("unshare");
    Uring uring;
    Cache cache(uring);
    EXPECT_EQ(cache.stats().max_bytes, kLimit / 4 * 3);
    const Pages pages(2 * kLimit / kPage);
    pindown_region* region = nullptr;
    const int status = pindown_acquire(cache.get(), pages.at(), pages.all().size(), 0, &region);
    EXPECT_TRUE(refused(status, E2BIG, "RLIMIT_MEMLOCK is 4194304"));
    EXPECT_TRUE(refused(status, E2BIG, "all of the user's processes"));
  });
  if (said.starts_with("unshare")) GTEST_SKIP() << said;
}

}  // namespace
}  // namespace pindown::test
