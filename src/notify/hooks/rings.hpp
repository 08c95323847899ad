// The io_uring rings of the process. A ring can discard pages with no system call of its own, so the hook on
// io_uring_enter reads what is being submitted.
#pragma once

#include "notify/hooks/doubt.hpp"
#include "notify/scan/observed_calls.hpp"

namespace pindown::detail {

// Thread-safe, and safe beneath malloc. Its callers have blocked signals.
class Rings {
 public:
  Rings(Dispatcher& dispatcher, Doubt& doubt) : dispatcher_(dispatcher), doubt_(doubt) {}

  // Finds the rings that are older than the hooks.
  void survey() noexcept;

  void before_setup(uintptr_t parameters) noexcept;
  void after_map(Range range, int file, uint64_t offset) noexcept;
  void before_unmap(Range range) noexcept;
  void before_submit() noexcept;

 private:
  void add(Range entries) noexcept;

  Dispatcher& dispatcher_;
  Doubt& doubt_;
  std::atomic<bool> any_ = false;

  SpinLock lock_;  // keeps the entries mapped while they are read
  Arena arena_;
  Pool<RangeSet::Piece> pieces_{arena_};
  RangeSet entries_{pieces_};
};

}  // namespace pindown::detail
