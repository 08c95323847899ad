// Bytes that the cache has unpinned and the kernel still holds, for a backend whose unpins can be late.
#pragma once

#include <chrono>

#include "rcache/retirement.hpp"

namespace pindown::detail {

// It needs the cache's lock. For other backends every answer is 0.
class DelayedUnpins {
 public:
  DelayedUnpins(const Backend& backend, const Retirement& retirement)
      : callbacks_(backend.callbacks()), retirement_(retirement) {}

  // What the backend last said.
  [[nodiscard]] uint64_t known() const noexcept { return known_; }
  // That, and all that has been unpinned since.
  [[nodiscard]] uint64_t at_most() const noexcept {
    return callbacks_.still_pinned != nullptr ? known_ + (retirement_.unpinned().bytes - unpinned_when_asked_)
                                              : 0;
  }
  // Whether the last wait was long and not in vain. The cache should then unpin much at a time.
  [[nodiscard]] bool slow() const noexcept { return slow_; }

  // Whether nothing came free in the last wait for a new unpin, nor since. More unpins would not help then.
  [[nodiscard]] bool stuck() const noexcept { return stuck_; }

  // Asks the backend again. With `wait`, it may take a second or two.
  void ask_unlocking(CacheLock& lock, bool wait) noexcept {
    using Clock = std::chrono::steady_clock;
    const uint64_t before = at_most();
    const uint64_t unpinned = retirement_.unpinned().bytes;
    if (before == 0) return;
    const Clock::time_point start = Clock::now();
    uint64_t answer = 0;
    {
      const Unlocked unlocked(lock);
      answer = callbacks_.still_pinned(callbacks_.context, wait ? 1 : 0);
    }
    if (wait) slow_ = answer == 0 && Clock::now() - start > std::chrono::milliseconds(100);
    stuck_ = answer >= before && (stuck_ || (wait && before > known_));
    known_ = std::min(answer, before);  // the answer covers every cache on the backend
    unpinned_when_asked_ = unpinned;
  }

  // In a forked child, and at the cache's end.
  void forget() noexcept {
    known_ = 0;
    stuck_ = false;
    unpinned_when_asked_ = retirement_.unpinned().bytes;
  }

 private:
  const pindown_backend& callbacks_;
  const Retirement& retirement_;
  uint64_t known_ = 0;
  uint64_t unpinned_when_asked_ = 0;
  bool slow_ = false;
  bool stuck_ = false;
};

}  // namespace pindown::detail
