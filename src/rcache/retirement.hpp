// How regions end: from an invalidation, an eviction or a flush to the one unpin, after the last reference.
#pragma once

#include <pthread.h>

#include <optional>

#include "rcache/backend.hpp"
#include "rcache/budget/cache_budget.hpp"
#include "rcache/budget/eviction_policy.hpp"
#include "rcache/cache_lock.hpp"
#include "rcache/drain_waiters.hpp"
#include "rcache/lookup/lookup.hpp"

namespace pindown::detail {

// It needs the cache's lock. Retiring has two steps, so that a batch of regions shares one barrier: whoever
// retires regions must call finish_unlocking before it lets go of the lock.
class Retirement final : private Subscriber {
 public:
  Retirement(const Backend& backend, RegionPool& pool, Lookup& lookup, EvictionPolicy& policy,
             CacheBudget& budget, pindown_stats& stats)
      : backend_(backend), pool_(pool), lookup_(lookup), policy_(policy), budget_(budget), stats_(stats) {}

  // Retires the regions whose pages have changed.
  void invalidate_changed() noexcept { lookup_.changes().drain(*this); }
  // Retires the regions in the range that `choose` accepts, and returns how many of them were cached. One
  // that is being pinned will serve its own caller and nobody else.
  template <typename Choose>
  size_t retire_overlapping(Range range, std::optional<uint64_t> iova_offset, pindown_end_cause cause,
                            Choose choose) noexcept;
  // Returns 0, and does nothing, unless the region is cached.
  size_t retire_one(Region& region, pindown_end_cause cause) noexcept;
  // Cached regions that the eviction policy no longer has. It empties the list.
  void retire(RegionList& regions, pindown_end_cause cause) noexcept;
  // Unpins the retired regions that are idle.
  void finish_unlocking(CacheLock& lock) noexcept;

  // For a region whose pin has returned and that will not be cached. It is freed if the pin failed.
  void abandon(Region& region, bool watched, bool pinned) noexcept;
  // After a release of a retired region.
  void unpin_if_idle_unlocking(CacheLock& lock, Region& region) noexcept;

  // Only regions with this iova offset, if one is given. Those that are idle are unpinned on return.
  void flush_unlocking(CacheLock& lock, Range range, std::optional<uint64_t> iova_offset) noexcept;
  // Waits for the unpins that other threads have begun. False if there were none.
  bool await_unpins_unlocking(CacheLock& lock) noexcept;

  // False if there is one already.
  bool set_listener(const pindown_listener& listener) noexcept;
  [[nodiscard]] bool has_listener() const noexcept { return listener_.struct_size != 0; }
  // It is called back once no ended region that it awaits is pinned, which may be at once.
  void add_waiter_unlocking(CacheLock& lock, std::unique_ptr<DrainWaiters::Waiter> waiter) noexcept;

  // The sum over all unpins so far.
  [[nodiscard]] Amount unpinned() const noexcept { return unpinned_; }
  [[nodiscard]] size_t awaiting_release() const noexcept { return awaiting_release_.size(); }

  // In a forked child: retires every region, so that none is ever unpinned.
  void disown_all() noexcept;
  // At the cache's end: unpins every region, held or not, and hands over their records.
  RegionList unpin_all_unlocking(CacheLock& lock) noexcept;

 private:
  // Regions that one thread is unpinning. It lives on that thread's stack.
  struct Batch
      : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    RegionList regions;
    std::atomic<size_t> done = 0;
    uint64_t number = 0;
    pthread_t thread = pthread_self();
  };

  void on_change(Range range) noexcept override;
  void unwatch(const Region& region) noexcept;
  void announce_held_unlocking(CacheLock& lock) noexcept;
  void skip_listener() noexcept;
  void retire_all() noexcept;
  void begin_to_retire(Region& region, pindown_end_cause cause) noexcept;
  void call_backend_unlocking(CacheLock& lock, Batch& batch) noexcept;
  void unpin_unlocking(CacheLock& lock, Batch& batch) noexcept;
  template <typename Choose>
  bool await_batches_unlocking(CacheLock& lock, Choose choose) noexcept;

  const Backend& backend_;
  RegionPool& pool_;
  Lookup& lookup_;
  EvictionPolicy& policy_;
  CacheBudget& budget_;
  pindown_stats& stats_;

  RegionList awaiting_barrier_;   // empty whenever the lock is free
  RegionList awaiting_listener_;  // held, and each with a reference of ours until the listener has heard
  RegionList awaiting_release_;
  unsigned listeners_running_ = 0;  // for held regions
  boost::intrusive::list<Batch> batches_;
  uint64_t batches_begun_ = 0;
  Amount unpinned_;
  pindown_listener listener_{};
  DrainWaiters waiters_;
};

template <typename Choose>
size_t Retirement::retire_overlapping(Range range, std::optional<uint64_t> iova_offset,
                                      pindown_end_cause cause, Choose choose) noexcept {
  RegionList chosen;  // the tree may not change during the walk
  size_t cached = 0;
  lookup_.index().for_each_overlap(range, iova_offset, [&](Region& region) {
    if (!choose(region)) return;
    if (region.state == Region::State::cached) {
      policy_.remove(region);
      ++cached;
    }
    chosen.push_back(region);
  });
  retire(chosen, cause);
  return cached;
}

}  // namespace pindown::detail
