// Each part of the cache, driven directly.
#include <seccomp.h>

#include <csignal>
#include <latch>

#include "base/error.hpp"
#include "support/with_parts.hpp"

namespace pindown::detail {
namespace {

using test::kPage;
using test::MockBackend;

using LookupPart = WithParts;

TEST_F(LookupPart, NoHitFromWhenTheCounterMovesUntilTheDrain) {
  idle(pages(0));
  ASSERT_TRUE(hits(pages(0)));
  changes.change(pages(50));
  pindown_region* referenced = nullptr;
  EXPECT_FALSE(hits(pages(0)));
  EXPECT_FALSE(lookup.hit_through_tree({transfer(pages(0))}, referenced));
  retirement.invalidate_changed();
  EXPECT_TRUE(hits(pages(0)));
}

TEST_F(LookupPart, MonitorThatProbesKeepsTheFastPathClosed) {
  const Region& region = idle(pages(0));
  changes.probes = true;
  changes.change(pages(50));
  retirement.invalidate_changed();
  EXPECT_FALSE(hits(pages(0)));
  pindown_region* referenced = nullptr;
  EXPECT_TRUE(lookup.hit_through_tree({transfer(pages(0))}, referenced));
  EXPECT_EQ(referenced, region.entry);
}

TEST_F(LookupPart, OnlySharedRegionsLeaveTheFastPath) {
  changes.shared = pages(2);
  idle(pages(0));
  idle(pages(2));
  EXPECT_TRUE(hits(pages(0)));
  EXPECT_FALSE(hits(pages(2)));
  pindown_region* referenced = nullptr;
  EXPECT_TRUE(lookup.hit_through_tree({transfer(pages(2))}, referenced));
}

TEST_F(LookupPart, RegionsBeyondThoseExpectedAreFoundUnderTheLock) {
  const size_t count = 3 * LookupEntry::kPerBlock;
  for (size_t i = 0; i < count; ++i) idle(pages(2 * i));
  EXPECT_TRUE(hits(pages(0)));
  EXPECT_FALSE(hits(pages(2 * count - 2)));
  const Region* last = hit_with_lock(transfer(pages(2 * count - 2)));
  ASSERT_NE(last, nullptr);
  EXPECT_EQ(mock.behind(last->entry->handle()).address, pages(2 * count - 2).pointer());
  EXPECT_TRUE(lookup.consistent());
}

using RegistrarPart = WithParts;

TEST_F(RegistrarPart, WatchesBeforeItPinsAndPinsWithoutTheLock) {
  mock.on_pin = [&](const MockBackend::Pin&) {
    EXPECT_EQ(changes.watches.size(), 1U);
    EXPECT_FALSE(lock.owns_lock());
    EXPECT_FALSE(hits(pages(0)));
    return 0;
  };
  EXPECT_EQ(miss(pages(0)).state, State::cached);
}

TEST_F(RegistrarPart, LooksAgainAfterThePin) {
  mock.on_pin = [&](const MockBackend::Pin&) { return changes.change(pages(1)), 0; };
  Region& region = miss(pages(0, 2));
  EXPECT_EQ(region.state, State::retired);
  EXPECT_STREQ(stats.uncached_reason, kChanging.reason);
  EXPECT_TRUE(changes.watches.empty());
  release(region);
  EXPECT_EQ(mock.live(), 0U);
}

TEST_F(RegistrarPart, WhatCannotBeWatchedIsPinnedAndNotCached) {
  changes.refusal = &kShared;
  EXPECT_EQ(miss(pages(0)).state, State::retired);
  EXPECT_STREQ(stats.uncached_reason, kShared.reason);
}

TEST_F(RegistrarPart, FailedPinLeavesNothingBehind) {
  mock.on_pin = [](const MockBackend::Pin&) { return -EIO; };
  EXPECT_THROW(miss(pages(0)), Error);
  EXPECT_EQ(budget.used(), Amount{});
  EXPECT_TRUE(changes.watches.empty());
  EXPECT_FALSE(lookup.index().has_overlap(kAllAddresses, std::nullopt));
}

using RetirementPart = WithParts;

TEST_F(RetirementPart, UnpinsOnceAfterTheLastReference) {
  Region& held = miss(pages(0));
  const Region& unheld = idle(pages(2));
  changes.change(pages(0, 3));
  retirement.invalidate_changed();
  retirement.finish_unlocking(lock);
  EXPECT_EQ(held.state, State::retired);
  EXPECT_EQ(unheld.state, State::free);
  EXPECT_EQ(budget.used(), (Amount{kPage, 1}));
  release(held);
  EXPECT_EQ(retirement.unpinned(), (Amount{2 * kPage, 2}));
  EXPECT_EQ(mock.live(), 0U);
}

// A hit's count may sit in its processor's store buffer until the barrier. Here it does, without fail: the
// barrier's system call raises a signal, and the handler makes the count.
TEST_F(RetirementPart, SeesAReferenceThatOnlyTheBarrierMakesVisible) {
  Region& region = idle(pages(0));
  test::in_child([&] {
    static pindown_inline_count* late_count = nullptr;
    std::latch enrolled(1);
    std::latch done(1);
    const std::jthread other([&] {
      ReferenceCounts::enrol_thread();
      lookup.extend_own_counters();
      late_count = &own_count(*region.entry);
      enrolled.count_down();
      done.wait();
    });
    enrolled.wait();
    EXPECT_NE(std::signal(SIGSYS, [](int) { pindown_inline_add_one(&late_count->acquired); }), SIG_ERR);
    test::filter_system_call("membarrier", SCMP_ACT_TRAP);
    retirement.flush_unlocking(lock, pages(0), std::nullopt);
    EXPECT_EQ(region.state, State::retired);
    EXPECT_EQ(mock.live(), 1U) << "it was unpinned under a hit";
    done.count_down();
  });
}

TEST_F(RetirementPart, NeedsNoBarrierOnceTheOtherThreadsHaveExited) {
  Region& held = idle(pages(0));
  idle(pages(2));
  std::jthread([&] {
    ReferenceCounts::enrol_thread();
    lookup.extend_own_counters();
    ASSERT_TRUE(lookup.references().take(*held.entry));
  }).join();
  test::in_child([&] {
    test::filter_system_call("membarrier", SCMP_ACT_KILL_PROCESS);
    retirement.flush_unlocking(lock, pages(0, 3), std::nullopt);
    EXPECT_EQ(held.state, State::retired);
    EXPECT_EQ(mock.live(), 1U);
  });
}

class PolicyPart : public WithParts {
 protected:
  // Leaves it on the clock.
  Region* next_victim() {
    RegionList chosen;
    policy.choose(chosen, [](Amount amount) { return amount.regions == 1; });
    Region* victim = chosen.empty() ? nullptr : &chosen.front();
    policy.put_back(chosen);
    return victim;
  }
};

TEST_F(PolicyPart, RegionsThatHitOutliveThoseThatDoNot) {
  idle(pages(0));
  Region& cold = idle(pages(2));
  idle(pages(4));
  ASSERT_TRUE(hits(pages(0)) && hits(pages(4)));
  EXPECT_EQ(next_victim(), &cold);
}

TEST_F(PolicyPart, HeldRegionsLeaveTheClockUntilTheirRelease) {
  Region& from_its_miss = miss(pages(0));
  Region& by_a_hit = idle(pages(2));
  ++by_a_hit.locked_references;
  EXPECT_EQ(policy.idle().regions, 1U);
  EXPECT_EQ(next_victim(), nullptr);
  EXPECT_EQ(policy.idle().regions, 0U);
  EXPECT_TRUE(from_its_miss.entry->reports_releases() && by_a_hit.entry->reports_releases());
  release(by_a_hit);
  EXPECT_FALSE(by_a_hit.entry->reports_releases());
  EXPECT_EQ(next_victim(), &by_a_hit);
}

TEST_F(PolicyPart, ReleaseThatWasNotReportedIsFoundBeforeGivingUp) {
  Region& region = idle(pages(0));
  Region& other = idle(pages(2));
  ++region.locked_references;
  ASSERT_EQ(next_victim(), &other);
  ASSERT_TRUE(EvictionPolicy::known_held(region));
  --region.locked_references;
  ++other.locked_references;
  EXPECT_EQ(next_victim(), &region);
}

TEST_F(PolicyPart, OneEvictionPassesFewHeldRegionsHoweverManyThereAre) {
  constexpr size_t kHeld = 3'000;
  for (size_t i = 0; i < kHeld; ++i) ++idle(pages(2 * i)).locked_references;
  Region& last = idle(pages(2 * kHeld));
  EXPECT_EQ(next_victim(), &last);
  EXPECT_GT(policy.idle().regions, kHeld - 100);
}

class EvictorPart : public WithParts {
 protected:
  EvictorPart() : WithParts(8 * kPage) {}
};

TEST_F(EvictorPart, EvictsJustEnoughOrNothing) {
  for (size_t i = 0; i < 8; ++i) idle(pages(2 * i));
  EXPECT_EQ(evictor.make_room_unlocking(lock, {9 * kPage, 1}), Evictor::Room::over_hard_limit);
  EXPECT_EQ(evictor.make_room_unlocking(lock, {2 * kPage, 1}), Evictor::Room::enough);
  EXPECT_EQ(stats.evictions, 2U);

  size_t held = 0;
  for (size_t i = 0; held < 3; ++i) held += hit_with_lock(transfer(pages(2 * i))) != nullptr ? 1 : 0;
  EXPECT_EQ(evictor.make_room_unlocking(lock, {6 * kPage, 1}), Evictor::Room::over_hard_limit);
  EXPECT_EQ(stats.evictions, 2U);
  EXPECT_EQ(policy.idle().regions, 3U);
}

class SoftEvictorPart : public WithParts {
 protected:
  SoftEvictorPart() : WithParts(8 * kPage, PINDOWN_SOFT_BUDGET) {}
};

TEST_F(SoftEvictorPart, ReleaseOverTheLimitEndsTheRegionOnce) {
  Region& released = idle(pages(0, 4));
  idle(pages(10));
  ++released.locked_references;
  ASSERT_TRUE(evictor.evict_one_unlocking(lock));  // the hand finds the first one held
  miss(pages(20, 4));
  budget.charge({kPage, 1});  // as another thread's miss would
  release(released);
  budget.refund({kPage, 1});
  EXPECT_EQ(released.state, State::free);
  EXPECT_EQ(stats.evictions, 2U);
  EXPECT_EQ(policy.size(), 1U);
  EXPECT_EQ(policy.idle(), Amount{});
}

TEST(RegionStates, EveryStateIsReachedAndLeadsBackToThePool) {
  using enum Region::State;
  for (const auto& path : {std::vector{free, pinning_uncached, pinning, cached, retired, unpinning, free},
                           {pinning, pinning_uncached, retired, unpinning, free},
                           {free, pinning_uncached, free}}) {
    EXPECT_EQ(std::ranges::adjacent_find(path, std::not_fn(Region::may_follow)), path.end());
  }
  EXPECT_FALSE(Region::may_follow(retired, cached) || Region::may_follow(pinning_uncached, cached) ||
               Region::may_follow(cached, unpinning));
}

}  // namespace
}  // namespace pindown::detail
