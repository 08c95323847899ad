// Callers that wait for the last unpin of the ended regions in some range.
#pragma once

#include <list>

#include "base/no_cancellation.hpp"
#include "rcache/cache_lock.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

// It needs the cache's lock. Its nodes are made and freed without that.
class DrainWaiters {
 public:
  struct Waiter {
    Range range;
    uint64_t iova_offset;
    void (*drained)(void* context);
    void* context;

    [[nodiscard]] bool awaits(const Region& region) const {
      return region.range().overlaps(range) && region.iova_offset == iova_offset;
    }
  };
  using Waiters = std::list<Waiter>;

  void add(Waiters& more) noexcept { waiters_.splice(waiters_.end(), more); }

  // Calls back, and forgets, each waiter of which `still_pinned` is false.
  template <typename StillPinned>
  void notify_unlocking(CacheLock& lock, StillPinned still_pinned) noexcept {
    Waiters done;
    for (auto next = waiters_.begin(); next != waiters_.end();) {
      if (const auto at = next++; !still_pinned(*at)) done.splice(done.end(), waiters_, at);
    }
    if (done.empty()) return;
    const NoCancellation uncancellable;
    const Unlocked unlocked(lock);
    for (const Waiter& waiter : done) waiter.drained(waiter.context);
    done.clear();
  }

 private:
  Waiters waiters_;
};

}  // namespace pindown::detail
