#include "transport/unpin_backlog.hpp"

#include "base/backoff.hpp"

namespace pindown::detail {

bool UnpinBacklog::place_marker() noexcept {
  const uint64_t removed = after_marker_;
  const int status = add_and_remove_(marker_.new_page());
  marker_refused_ = status == -ENOMEM;
  if (status != 0) return false;
  before_marker_ += removed;
  after_marker_ -= removed;
  marked_at_ = Clock::now();
  return true;
}

void UnpinBacklog::look() noexcept {
  if (before_marker_ != 0 && marker_.pinned()) {
    if (Clock::now() < marked_at_ + kPatience) return;
    // Another processor's list of new pages can make one marker seem pinned for long, so try another.
    stuck_ = true;
    if (!place_marker() || marker_.pinned()) return;
  }
  before_marker_ = 0;
  stuck_ = false;
  if (after_marker_ != 0 && place_marker() && !marker_.pinned()) before_marker_ = 0;
}

// With no slot for a marker, nothing is known to be held back. If the pin limit has no room for one, it is
// likely that everything is.
uint64_t UnpinBacklog::still_pinned(bool wait) noexcept {
  const Clock::time_point deadline = Clock::now() + 2 * kPatience;
  std::unique_lock locked(mutex_);
  for (Backoff backoff; look(), wait && before_marker_ != 0 && !stuck_ && Clock::now() < deadline;
       locked.lock()) {
    locked.unlock();
    backoff.slept(std::chrono::milliseconds(2)) ? Backoff::sleep(std::chrono::milliseconds(5))
                                                : backoff.pause();
  }
  return before_marker_ != 0 || marker_refused_ ? before_marker_ + after_marker_ : 0;
}

}  // namespace pindown::detail
