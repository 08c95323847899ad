#include "plugin/job/foreign_monitor.hpp"

#include <cstring>

#include "plugin/job/record.hpp"

namespace pindown::job {

bool ForeignMonitor::start() noexcept {
  if (monitor_ == nullptr && pindown_monitor_create(&counter_, nullptr, &monitor_) == 0) note_kind();
  return monitor_ != nullptr;
}

// The counter moves whenever the kind changes, so every thread fetches, and sees the flag, before its next
// hit.
void ForeignMonitor::note_kind() noexcept {
  unsigned kind = 0;
  if (pindown_monitor_get_kind(monitor_, &kind) != 0) return;
  probes_ = kind == PINDOWN_MONITOR_STRICT || kind == PINDOWN_MONITOR_UFFD;
  note_monitor(kind);
}

size_t ForeignMonitor::get(std::span<pindown_notification> changes) noexcept {
  const int got = std::max(pindown_monitor_get(monitor_, changes.data(), changes.size()), 0);
  count(&pindown_stats::invalidations, got);
  note_kind();
  return got;
}

const char* ForeignMonitor::watch(detail::Range bytes, const void* cookie) noexcept {
  if (pindown_monitor_watch(monitor_, bytes.pointer(), bytes.size(), reinterpret_cast<uintptr_t>(cookie)) ==
      0)
    return nullptr;
  const char* after_the_address = std::strstr(pindown_last_error(), ": ");
  return after_the_address != nullptr ? after_the_address + 2 : pindown_last_error();
}

void ForeignMonitor::unwatch(const void* cookie) noexcept {
  pindown_monitor_unwatch(monitor_, reinterpret_cast<uintptr_t>(cookie));
}

}  // namespace pindown::job
