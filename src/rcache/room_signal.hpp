// Makes a cache's descriptor readable when a call that has failed for want of room is worth trying again.
#pragma once

#include "notify/wake_descriptor.hpp"

namespace pindown::detail {

// It needs the cache's lock. A failed search for idle regions leaves the held ones reporting their next
// release, so each such release signals, though it may not be the last.
class RoomSignal {
 public:
  int descriptor(Subscription& subscription) { return wake_.open(subscription); }
  void clear() noexcept { wake_.set_raised(false); }

  // It moves at each release that is reported, and at each failure.
  [[nodiscard]] uint64_t events() const noexcept { return events_; }
  void note_release() noexcept {
    ++events_;
    if (std::exchange(is_awaited_, false)) wake_.set_raised(true);
  }
  // A release during the call may have come too late for it, and its own pin may have had another call's
  // room.
  void note_failure(uint64_t events_at_its_start, bool lacks_room) noexcept {
    is_awaited_ = is_awaited_ || lacks_room;
    if (events_++ != events_at_its_start && is_awaited_) wake_.set_raised(true);
  }

 private:
  WakeDescriptor wake_;
  uint64_t events_ = 0;
  bool is_awaited_ = false;
};

}  // namespace pindown::detail
