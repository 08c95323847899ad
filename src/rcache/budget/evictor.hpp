// Keeps a cache within its budget: it decides how much must go, and from which cache. The eviction policy
// decides which regions.
#pragma once

#include "rcache/budget/delayed_unpins.hpp"

namespace pindown::detail {

// It needs the cache's lock, except in what other caches call.
class Evictor final : public ProcessBudget::Member {
 public:
  Evictor(std::mutex& mutex, const Backend& backend, Lookup& lookup, EvictionPolicy& policy,
          CacheBudget& budget, Retirement& retirement, pindown_stats& stats)
      : mutex_(mutex),
        backend_(backend),
        lookup_(lookup),
        policy_(policy),
        budget_(budget),
        retirement_(retirement),
        stats_(stats),
        delayed_(backend, retirement) {}

  // Whether a new region of this size can be cached with no eviction.
  [[nodiscard]] bool fits(Amount size) const noexcept;

  enum class Room : uint8_t { enough, over_soft_limit, over_hard_limit };
  // Evicts so that a new region of this size fits. If it cannot fit, the cache evicts nothing.
  Room make_room_unlocking(CacheLock& lock, Amount size) noexcept;
  // After the backend has refused a pin for want of room. Returns what was unpinned, here or in other caches.
  Amount evict_after_refusal_unlocking(CacheLock& lock, Amount wanted) noexcept;
  // Whether so many bytes are idle.
  bool could_free(uint64_t bytes) noexcept;
  // Returns whether a region was idle.
  bool evict_one_unlocking(CacheLock& lock) noexcept;

  // After a reported release. The region may be in any state, or even stand for other pages by now.
  void after_release_unlocking(CacheLock& lock, Region& region) noexcept;
  // Evicts down to the cache's share, if a new cache has made that smaller.
  void shrink_if_asked_unlocking(CacheLock& lock) noexcept;
  // Evicts down to its limit.
  void shrink_unlocking(CacheLock& lock) noexcept;

  // The calling thread has called the cache.
  void note_caller() noexcept;
  DelayedUnpins& delayed_unpins() noexcept { return delayed_; }

  // Other caches and the hooks call these, and they take the lock.
  Amount give_up(const Demand& demand) noexcept override;
  void shrink_to_share() noexcept override;
  void yield(Range pages) noexcept override;
  uint64_t bytes_out_of_reach() noexcept override;

 private:
  // What counts against the limits, if the kernel still holds these bytes that were unpinned.
  [[nodiscard]] Amount used_with(uint64_t delayed) const noexcept;
  [[nodiscard]] Amount used() const noexcept { return used_with(delayed_.at_most()); }

  // Each retires what it evicts, and leaves the unpins to the caller.
  bool evict_until_allowed(Amount size, bool charged) noexcept;
  bool evict_until_within_hard_limits(Amount size) noexcept;
  void evict_up_to(Amount wanted) noexcept;
  void evict(RegionList& chosen) noexcept;

  bool meet_all_limits_unlocking(CacheLock& lock, Amount size) noexcept;
  bool meet_hard_limits_unlocking(CacheLock& lock, Amount size) noexcept;
  bool await_delayed_unpins_unlocking(CacheLock& lock, Amount size) noexcept;
  Amount ask_others_unlocking(CacheLock& lock, const Demand& demand, size_t most_caches = SIZE_MAX) noexcept;
  [[nodiscard]] Demand budget_demand(Amount size, bool urgent) const noexcept;
  [[nodiscard]] bool can_help(const Demand& demand) const noexcept;
  Amount willing_to_give(const Demand& demand) noexcept;

  std::mutex& mutex_;
  const Backend& backend_;
  Lookup& lookup_;
  EvictionPolicy& policy_;
  CacheBudget& budget_;
  Retirement& retirement_;
  pindown_stats& stats_;
  DelayedUnpins delayed_;

  std::optional<pthread_t> only_caller_;
  bool has_several_callers_ = false;
  uint64_t acquires_when_asked_ = 0;
  uint64_t bytes_asked_since_acquire_ = 0;
};

}  // namespace pindown::detail
