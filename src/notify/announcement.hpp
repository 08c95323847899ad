// Tells the dispatcher of a hooked call's changes before they are made, and keeps their range in flight until
// the call has returned.
#pragma once

#include "base/blocked_signals.hpp"
#include "notify/dispatcher.hpp"

namespace pindown::detail {

// Signals wait meanwhile. A handler that never came back would leave the range in flight and unwatched, or
// the dispatcher locked.
class Announcement {
 public:
  // With `in_parts`, the change only spans those that the caller goes on to announce. An empty one is none.
  Announcement(Dispatcher& dispatcher, const Change& change, bool in_parts = false) noexcept
      : dispatcher_(dispatcher), change_(change) {
    if (change.range.empty()) return;
    blocked_.emplace();
    ticket_ = dispatcher.begin_call(change.range);
    if (!in_parts) dispatcher.before_change(change);
  }
  Announcement(const Announcement&) = delete;
  Announcement& operator=(const Announcement&) = delete;
  ~Announcement() {
    if (blocked_) dispatcher_.end_call(ticket_, change_, still_mapped_);
  }

  // Spares the dispatcher a look at the range.
  void note_unmapped(bool unmapped) noexcept { still_mapped_ = !unmapped; }

 private:
  Dispatcher& dispatcher_;
  const Change change_;
  std::optional<BlockedSignals> blocked_;
  InFlight::Ticket ticket_ = 0;
  bool still_mapped_ = true;
};

}  // namespace pindown::detail
