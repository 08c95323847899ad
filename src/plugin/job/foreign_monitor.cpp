#include "plugin/job/foreign_monitor.hpp"

#include "plugin/job/profile.hpp"
#include "plugin/job/record.hpp"

namespace pindown::job {

pindown_options ForeignMonitor::options() noexcept {
  pindown_options options{};
  options.struct_size = sizeof(options);
  options.flags = PINDOWN_TRUST_HOOKS;  // to refuse every watch would turn the stack's cache off
  return options;
}

bool ForeignMonitor::start() noexcept {
  const pindown_options wanted = options();
  if (monitor_ == nullptr && pindown_monitor_create(&counter_, &wanted, &monitor_) == 0) note_kind();
  return monitor_ != nullptr;
}

void ForeignMonitor::note_kind() noexcept {
  unsigned kind = 0;
  if (pindown_monitor_get_kind(monitor_, &kind) == 0) note_monitor(kind);
}

void ForeignMonitor::note_shared(detail::Range bytes) noexcept {
  for (uintptr_t begin = shared_begin_; bytes.begin < begin;)
    shared_begin_.compare_exchange_weak(begin, bytes.begin);
  for (uintptr_t end = shared_end_; bytes.end > end;) shared_end_.compare_exchange_weak(end, bytes.end);
}

size_t ForeignMonitor::get(std::span<pindown_notification> changes) noexcept {
  const int got = std::max(pindown_monitor_get(monitor_, changes.data(), changes.size()), 0);
  count_invalidations(got);
  for (const pindown_notification& change : changes.first(got))
    profile::note_change(
        {reinterpret_cast<uintptr_t>(change.addr), reinterpret_cast<uintptr_t>(change.addr) + change.length});
  note_kind();
  return got;
}

const char* ForeignMonitor::watch(detail::Range bytes, const void* cookie) noexcept {
  const char* reason = nullptr;
  if (pindown_private_watch_1(monitor_, bytes.pointer(), bytes.size(), reinterpret_cast<uintptr_t>(cookie),
                              &reason) == 1)
    note_shared(detail::pages_of(bytes.begin, bytes.size()));
  return reason;
}

void ForeignMonitor::unwatch(const void* cookie) noexcept {
  pindown_monitor_unwatch(monitor_, reinterpret_cast<uintptr_t>(cookie));
}

}  // namespace pindown::job
