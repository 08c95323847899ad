// Notices a program that maps a buffer, uses it once and unmaps it, again and again. A watch on such a buffer
// costs several system calls, and no hit ever repays them.
#pragma once

#include <array>
#include <atomic>

#include "base/range.hpp"

namespace pindown::detail {

// Only a mapping's first use ever goes unwatched, and any other miss ends the streak. So a wrong guess costs
// one more pin for each of the few mappings that this remembers. It needs the dispatcher's lock.
class SingleUseMappings {
 public:
  static constexpr unsigned kStreak = 256;
  static constexpr size_t kLargest = size_t{1} << 20;  // beside a larger pin, a watch costs little

  void note_map(Range range) noexcept {
    Recent* slot = std::ranges::find_if(recent_, [](const Recent& other) { return other.range.empty(); });
    if (slot == recent_.end()) slot = &recent_[next_victim_++ % recent_.size()];
    if (slot->used) end_streak();  // it has outlived too many others to tell
    *slot = {range};
  }
  void note_unmap(Range range) noexcept {
    for (Recent& mapping : recent_) {
      if (!mapping.range.overlaps(range)) continue;
      if (mapping.used) streak_.store(std::min(streak() + 1, kStreak), std::memory_order_relaxed);
      mapping = {};
    }
  }
  // For each miss. Returns whether it should go without a watch.
  bool note_miss(Range range) noexcept {
    for (Recent& mapping : recent_) {
      if (!mapping.used && mapping.range.contains(range))
        return mapping.used = true, streak() == kStreak && range.size() <= kLargest && !stopped_;
    }
    return end_streak(), false;
  }
  // These two need no lock.
  void stop() noexcept { stopped_.store(true, std::memory_order_relaxed); }
  // A region has ended that had a hit.
  void end_streak() noexcept { streak_.store(0, std::memory_order_relaxed); }

 private:
  struct Recent {
    Range range;
    bool used = false;
  };
  [[nodiscard]] unsigned streak() const noexcept { return streak_.load(std::memory_order_relaxed); }

  std::array<Recent, 4> recent_;
  unsigned next_victim_ = 0;
  std::atomic<unsigned> streak_ = 0;
  std::atomic<bool> stopped_ = false;
};

}  // namespace pindown::detail
