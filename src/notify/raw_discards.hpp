// Raw discards that may not have finished.
//
// The kernel reports a discard before the pages go, and never says when they have. A pin in between would
// keep the old pages for good. So the first watch of such a range makes sure that the discard is over: every
// other thread must sleep, end or run for a while, and then the address space's lock must come free.
#pragma once

#include <chrono>
#include <mutex>

#include "base/spin_lock.hpp"
#include "notify/changed_ranges.hpp"

namespace pindown::detail {

// It needs the dispatcher's lock.
class RawDiscards {
 public:
  explicit RawDiscards(Pool<RangeSet::Piece>& pool) : recent_(pool), awaited_(pool) {}

  void add(Range range) noexcept { recent_.add(range); }
  [[nodiscard]] bool overlap(Range range) const noexcept {
    return recent_.overlaps(range) || awaited_.overlaps(range);
  }
  // Waits a few milliseconds at most for the discards in the range, and forgets those that are over.
  void await_unlocking(std::unique_lock<SpinLock>& lock, Range range) noexcept;

 private:
  using Clock = std::chrono::steady_clock;
  // A thread that may be in the middle of a discard.
  struct Suspect {
    pid_t id;
    std::chrono::nanoseconds cpu_time;  // when it was listed
  };

  // These two run without the lock.
  bool list_suspects() noexcept;
  bool await_suspects() noexcept;

  ChangedRanges recent_;
  ChangedRanges awaited_;  // reported before the suspects were listed
  bool listed_ = false;
  bool waiting_ = false;  // one thread at a time has the suspects
  Clock::time_point no_wait_before_;
  std::array<Suspect, 512> suspects_{};
  size_t suspect_count_ = 0;
  std::chrono::nanoseconds enough_cpu_time_{};
};

}  // namespace pindown::detail
