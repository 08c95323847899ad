// Callers that wait for the last unpin of the ended regions in some range.
#pragma once

#include <memory>

#include "base/no_cancellation.hpp"
#include "rcache/cache_lock.hpp"
#include "rcache/lookup/region_index.hpp"

namespace pindown::detail {

// It needs the cache's lock. Waiters are made and freed without that.
class DrainWaiters {
 public:
  struct Waiter : IntervalNode {  // by RegionIndex::keys_of
    Range pages;
    uint64_t iova_offset = 0;
    void (*drained)(void* context) = nullptr;
    void* context = nullptr;
    Waiter* next_due = nullptr;
  };

  // The region has ended, and is still held.
  void add(Region& region) noexcept {
    ended_.insert(region);
    region.is_in_ended_index = true;
  }
  // Any region, after its unpin.
  void remove(Region& region) noexcept {
    if (!std::exchange(region.is_in_ended_index, false)) return;
    ended_.erase(region);
    const Range keys = RegionIndex::keys_of(region.range(), region.iova_offset);
    while (IntervalNode* node = waiters_.find_overlap(
               keys, [&](IntervalNode& one) { return is_due(static_cast<Waiter&>(one)); })) {
      waiters_.erase(*node);
      make_due(static_cast<Waiter&>(*node));
    }
  }

  void add(std::unique_ptr<Waiter> added) noexcept {
    Waiter& waiter = *added.release();
    if (is_due(waiter)) return make_due(waiter);
    const Range keys = RegionIndex::keys_of(waiter.pages, waiter.iova_offset);
    waiter.begin = keys.begin;
    waiter.end = keys.end;
    waiters_.insert(waiter);
  }

  // Calls back, and frees, the waiters whose regions have all gone.
  void notify_unlocking(CacheLock& lock) noexcept {
    if (due_ == nullptr) return;
    Waiter* next = std::exchange(due_, nullptr);
    const NoCancellation uncancellable;
    const Unlocked unlocked(lock);
    while (next != nullptr) {
      const std::unique_ptr<Waiter> waiter(std::exchange(next, next->next_due));
      waiter->drained(waiter->context);
    }
  }

  // In a forked child, as they wait for the parent's pins.
  void forget_waiters() noexcept {
    new (&waiters_) IntervalTree;
    due_ = nullptr;
  }

 private:
  [[nodiscard]] bool is_due(const Waiter& waiter) const noexcept {
    return ended_.find_overlap(waiter.pages, waiter.iova_offset,
                               [](const Region& region) { return !region.inherited; }) == nullptr;
  }
  void make_due(Waiter& waiter) noexcept { waiter.next_due = std::exchange(due_, &waiter); }

  RegionIndex ended_;
  IntervalTree waiters_;
  Waiter* due_ = nullptr;
};

}  // namespace pindown::detail
