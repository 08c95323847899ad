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

  [[nodiscard]] uint64_t releases() const noexcept { return releases_; }
  void note_release() noexcept {
    ++releases_;
    if (std::exchange(is_awaited_, false)) wake_.set_raised(true);
  }
  // A release during the call may have come too late for it.
  void note_refusal(uint64_t releases_at_its_start) noexcept {
    is_awaited_ = true;
    if (releases_ != releases_at_its_start) wake_.set_raised(true);
  }

 private:
  WakeDescriptor wake_;
  uint64_t releases_ = 0;
  bool is_awaited_ = false;
};

}  // namespace pindown::detail
