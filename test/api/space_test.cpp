// Guest address spaces.
#include <pindown/space.hpp>
#include <thread>

#include "support/mock_backend.hpp"
#include "support/with_verbs.hpp"

namespace pindown::test {
namespace {

constexpr uint64_t kHigh = 1ULL << 32;

class Spaces : public testing::Test {
 protected:
  MockBackend::Pin pin_for(Space& in, uint64_t guest, size_t length = 1) {
    return mock.behind(in.acquire(guest, length, kWrite).handle());
  }
  int acquire(uint64_t guest, size_t length) {
    pindown_region* region = nullptr;
    return pindown_space_acquire(space.get(), guest, length, 0, &region);
  }

  const Pages pages{16};
  MockBackend mock;
  Space space{mock.backend()};
};

TEST_F(Spaces, TwoGuestsMayUseTheSameAddresses) {
  Space other(mock.backend());
  space.add_slot(0, pages.span(0, 4));
  other.add_slot(0, pages.span(8, 4));
  EXPECT_EQ(pin_for(space, 0).address, pages.at(0));
  EXPECT_EQ(pin_for(other, 0).address, pages.at(8));
  EXPECT_EQ(pin_for(other, 100).iova, 0U);
  EXPECT_EQ(other.stats().hits, 1U);
}

TEST_F(Spaces, TwoSlotsMayShareHostPagesAndEndApart) {
  space.add_slot(0, pages.span(0, 4));
  space.add_slot(kHigh, pages.span(0, 4));
  EXPECT_EQ(pin_for(space, kHigh + kPage).iova, kHigh + kPage);
  Registration held = space.acquire(kPage, 1, kWrite);
  space.remove_slot(0);
  EXPECT_TRUE(refused(acquire(kPage, 1), EFAULT, "no slot"));
  EXPECT_EQ(mock.live(), 2U);
  held.reset();
  EXPECT_EQ(mock.live(), 1U);
  EXPECT_EQ(pin_for(space, kHigh + kPage).address, pages.at(1));
  EXPECT_EQ(mock.pins(), 2U);
}

TEST_F(Spaces, MergingNeverCrossesASlot) {
  space.add_slot(0, pages.span(0, 4));
  space.add_slot(4 * kPage, pages.span(4, 4));
  pin_for(space, 0, 2 * kPage);
  EXPECT_EQ(pin_for(space, kPage, 3 * kPage).length, 4 * kPage);
  EXPECT_EQ(pin_for(space, 3 * kPage, 2 * kPage).length, 2 * kPage);
  EXPECT_EQ(pin_for(space, 4 * kPage, 2 * kPage).address, pages.at(4));
  space.remove_slot(4 * kPage);
  EXPECT_EQ(mock.live(), 1U);
}

TEST_F(Spaces, NewSlotAtAGuestAddressGetsNoHitOfTheOldOne) {
  for (const size_t first : {0, 8, 0}) {
    space.add_slot(kHigh, pages.span(first, 4));
    for (int use = 0; use < 2; ++use) EXPECT_EQ(pin_for(space, kHigh).address, pages.at(first));
    space.remove_slot(kHigh);
    EXPECT_TRUE(refused(acquire(kHigh, 1), EFAULT, "no slot"));
  }
  EXPECT_EQ(space.stats().hits, 3U);
}

TEST_F(Spaces, GuestAddressIsNeverTakenForTheHosts) {
  const auto guest = reinterpret_cast<uintptr_t>(pages.at(0));
  space.add_slot(guest, pages.span(8, 4));
  pin_for(space, guest);
  pindown_cache* cache = pindown_space_cache(space.get());
  pindown_region* region = nullptr;
  EXPECT_TRUE(refused(pindown_lookup(cache, pages.at(0), 1, 0, &region), ENOENT, "no region"));
}

TEST_F(Spaces, BadSlotsAndRangesAreRefused) {
  space.add_slot(0, pages.span(0, 2));
  space.add_slot(2 * kPage, pages.span(8, 2));
  space.add_slot(6 * kPage, pages.span(12, 2));
  EXPECT_TRUE(refused(acquire(kPage, 2 * kPage), EXDEV, "not contiguous on the host"));
  EXPECT_TRUE(refused(acquire(3 * kPage, 4 * kPage), EFAULT, "no slot has guest address"));
  EXPECT_TRUE(refused(acquire(7 * kPage, kPage + 1), EFAULT, "no slot"));
  EXPECT_TRUE(refused(acquire(0, 0), EINVAL, "zero"));
  EXPECT_TRUE(refused(acquire(kPage, SIZE_MAX), EINVAL, "wrap"));
  EXPECT_TRUE(
      refused(pindown_space_add_slot(space.get(), 5 * kPage, pages.at(), 2 * kPage), EEXIST, "overlaps"));
  EXPECT_TRUE(
      refused(pindown_space_add_slot(space.get(), kHigh + 1, pages.at(), kPage), EINVAL, "multiples"));
  EXPECT_TRUE(refused(pindown_space_remove_slot(space.get(), kPage), ENOENT, "no slot begins"));
  for (size_t slot = 3; slot < PINDOWN_MAX_SLOTS; ++slot) space.add_slot(slot * kHigh, pages.span(0));
  EXPECT_TRUE(refused(pindown_space_add_slot(space.get(), kHigh, pages.at(), kPage), ENOSPC, "4096"));
  EXPECT_TRUE(refused(acquire(-2 * kPage, 1), EFAULT, "no slot"));
  EXPECT_EQ(mock.pins(), 0U);
}

TEST_F(Spaces, ThreadsAcquireWhileSlotsComeAndGo) {
  space.add_slot(kHigh, pages.span(0, 4));
  std::jthread plugger([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      space.add_slot(0, pages.span(8, 4));
      std::this_thread::yield();
      space.remove_slot(0);
    }
  });
  for (int plugged = 0; plugged < 1'000;) {
    ASSERT_EQ(pin_for(space, kHigh).address, pages.at(0));
    std::error_code error;
    if (const Registration held = space.acquire(0, 1, kWrite, error)) {
      ASSERT_EQ(mock.behind(held.handle()).address, pages.at(8));
      ++plugged;
    }
  }
  plugger = {};
  EXPECT_EQ(mock.live(), 1U);
}

using VerbsSpace = WithVerbs;

TEST_F(VerbsSpace, GuestAddressesMoveTheRightBytesAcrossBallooning) {
  const Pages low(4);
  const Pages high(4);
  Space space(queues().pd());
  space.add_slot(0, low.all());
  space.add_slot(kHigh, high.all());
  char pattern = 0;
  for (int balloonings = 0; balloonings < 2; ++balloonings) {
    for (const char* operation : {"write", "read", "send"}) {
      std::ranges::fill(low.all(), ++pattern);
      std::ranges::fill(high.all(), 0);
      const Registration from = space.acquire(0, 4 * kPage, Access::remote_read);
      const Registration to = space.acquire(kHigh, 4 * kPage, kWrite | Access::remote_write);
      ASSERT_EQ(from.sge().addr, 0U);
      transfer(operation, from, to);
      EXPECT_TRUE(std::ranges::equal(low.all(), high.all())) << operation;
    }
    low.discard(1);
    high.discard(2);
  }
  EXPECT_EQ(space.stats().hits, 8U);
  EXPECT_EQ(space.stats().invalidations, 4U);
}

}  // namespace
}  // namespace pindown::test
