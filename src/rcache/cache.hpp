// The registration cache. The hit and the release are here. cache_miss.cpp has the way in for regions,
// cache_reclaim.cpp the way out, cache_evict.cpp the choice of which go, and cache.cpp the cache's own life.
#pragma once

#include <mutex>
#include <optional>

#include "notify/subscription.hpp"
#include "rcache/budget.hpp"
#include "rcache/holds.hpp"
#include "rcache/page_table.hpp"
#include "rcache/progress_thread.hpp"
#include "rcache/region_pool.hpp"

namespace pindown::detail {

class Cache final : private Subscriber {
 public:
  // `settings` comes from read_settings.
  static Cache* create(const pindown_backend& backend, const pindown_options& settings);
  void destroy() noexcept;

  // The fast path. If it fails, the caller releases `held`, which keeps calls out of the hit.
  [[gnu::always_inline]] bool hit(const Use& use, pindown_region*& held) noexcept {
    // The gate's load pairs with its store in catch_up, after the changed regions have ended.
    const uint64_t changes = counter_.load(std::memory_order_acquire)->load(std::memory_order_acquire);
    if (changes != gate_.load(std::memory_order_acquire)) [[unlikely]]
      return held = nullptr, false;
    return hold(table_.find(use.address), use, held);
  }

  // Everything else, errors included. Throws.
  Region* acquire(const Request& request);

  [[gnu::always_inline]] void release(Offer& offer) noexcept {
    const Lane& lane = holds_.own_lane();
    if (!lane.covers(offer)) [[unlikely]]
      return release_locked(offer.region());
    lane.tally(offer).give();
    if (offer.withdrawn()) [[unlikely]]
      bury_if_idle(offer.region());
  }

  // Only regions with this delta, if one is given.
  void flush(Range range, std::optional<uint64_t> delta = std::nullopt);
  bool evict_one();
  void progress();
  int descriptor();
  pindown_stats stats() noexcept;
  // Whether the tree, the clock, the table and the budget agree. For tests.
  bool consistent();

  // Held across a fork, so that the child finds the cache whole.
  std::mutex& mutex() { return mutex_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using State = Region::State;
  static constexpr uint64_t kClosed = UINT64_MAX;  // no counter reaches it

  Cache(const pindown_backend& backend, const pindown_options& settings);
  ~Cache() = default;

  // Counts first and checks afterwards: a region that is still on offer cannot then be reclaimed.
  [[gnu::always_inline]] bool hold(Offer& offer, const Use& use, pindown_region*& held) noexcept {
    Lane& lane = holds_.own_lane();
    if (!lane.covers(offer)) [[unlikely]]
      return held = nullptr, false;
    held = &offer;
    lane.tally(offer).take();
    if (!offer.serves(use)) [[unlikely]] {
      if (!offer.region().serves(use)) return false;
    }
    lane.hits = lane.hits + 1;
    return true;
  }

  // cache.cpp
  Lock enter();
  void adopt(SubscriptionPtr subscription) noexcept;
  void start_progress_thread();
  bool disown_if_forked() noexcept;
  [[nodiscard]] Subscription& subscription() const { return *subscription_.load(std::memory_order_acquire); }

  // cache_miss.cpp
  [[nodiscard]] Shape check(const Request& request) const;
  Region* hit_without_lock(const Shape& wanted) noexcept;
  Region* hit_with_lock(const Shape& wanted) noexcept;
  Region* miss(Lock& lock, const Shape& wanted, const Request& request, bool may_merge);
  struct Attempt {
    Region* region = nullptr;
    int error = 0;
    const char* unkept = nullptr;  // why it is not to be kept
  };
  enum class Purpose : uint8_t { merge, keep, pass };
  Attempt try_register(Lock& lock, const Shape& shape, Purpose purpose);
  Region* new_region(const Shape& shape) noexcept;
  int pin(Region& region, bool may_evict);
  void keep(Region& region) noexcept;

  // cache_evict.cpp
  [[nodiscard]] bool fits(size_t bytes) const noexcept;
  bool make_room(Lock& lock, size_t bytes);
  [[nodiscard]] uint32_t lives_for_a_use(const Region& region) const noexcept;
  bool evict(uint64_t bytes, uint64_t regions, size_t most_held = SIZE_MAX) noexcept;

  // cache_reclaim.cpp
  void on_change(Range range) noexcept override;
  [[nodiscard]] bool needs(Range range) const noexcept override {
    return tree_.first_overlap(range) != nullptr;
  }
  void catch_up() noexcept;
  void end(Region& region) noexcept;
  template <typename Choose>
  size_t end_overlapping(Range range, Choose choose) noexcept;
  void reap(Lock& lock) noexcept;
  void unpin(Lock& lock, RegionList& idle) noexcept;
  void recycle(Region& region) noexcept;
  static void nap(Lock& lock);
  void release_locked(Region& region) noexcept;
  void bury_if_idle(Region& region) noexcept;
  void bury_if_idle(Lock& lock, Region& region) noexcept;

  const pindown_backend backend_;
  const pindown_options settings_;
  const Budget budget_;

  // Never held around the backend or malloc.
  std::mutex mutex_;
  Arena arena_;
  RegionPool regions_{arena_};
  IntervalTree tree_;
  RegionList clock_;  // live regions; the hand is at the front
  RegionList ended_;  // empty whenever the lock is free: reap sorts them into dead and unpinned
  RegionList dead_;
  size_t unpinning_ = 0;
  pindown_stats stats_{};  // its hits leave out the lanes'
  SubscriptionPtr owned_subscription_;
  bool disowned_ = false;         // the regions are known to be a parent's
  uint64_t holds_after_end_ = 0;  // not 0 only in a destroyed cache
  std::unique_ptr<ProgressThread> progress_thread_;

  // What hits read. It changes only when the counter moves.
  alignas(128) std::atomic<const Subscription::Counter*> counter_{};
  std::atomic<uint64_t> gate_{kClosed};  // equal to seen_, or closed if hits must probe first
  std::atomic<uint64_t> seen_{kClosed};  // the counter's value at the last drain
  std::atomic<Subscription*> subscription_{};
  PageTable table_{regions_.offers().data()};
  Holds holds_{arena_};
};

template <typename Choose>
size_t Cache::end_overlapping(Range range, Choose choose) noexcept {
  Region* chosen = nullptr;
  tree_.for_each_overlap(range, [&](IntervalNode& node) {
    auto& region = static_cast<Region&>(node);
    if (choose(region)) region.next_free = std::exchange(chosen, &region);
  });
  size_t count = 0;
  for (; chosen != nullptr; chosen = chosen->next_free, ++count) end(*chosen);
  return count;
}

}  // namespace pindown::detail
