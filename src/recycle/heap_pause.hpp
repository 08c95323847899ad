// Leaves the heap to glibc for a while, when parked blocks there keep being in the way.
#pragma once

#include <algorithm>
#include <utility>

#include "recycle/churn.hpp"

namespace pindown::detail {

// Each time makes the next pause four times as long, and the blocks that were recycled between make it
// shorter. Not thread-safe.
class HeapPause {
 public:
  [[nodiscard]] bool lasts(Milliseconds now) const noexcept { return now < until_; }

  void begin(Milliseconds now, uint64_t recycled_so_far) noexcept {
    constexpr uint64_t kRecycledToHalveIt = 8;
    constexpr Milliseconds kLongest{1000};
    const uint64_t halvings =
        (recycled_so_far - std::exchange(recycled_before_, recycled_so_far)) / kRecycledToHalveIt;
    const bool is_fresh = now > until_ + kIdleTime || halvings > 16;
    const Milliseconds length = is_fresh ? Milliseconds(0) : next_ / (1 << halvings);
    until_ = now + length;
    next_ = std::min(4 * length + Milliseconds(4), kLongest);
  }

 private:
  Milliseconds until_{};
  Milliseconds next_{};
  uint64_t recycled_before_ = 0;
};

}  // namespace pindown::detail
