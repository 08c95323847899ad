#include "notify/user_subscription.hpp"

#include <dlfcn.h>
#include <sys/eventfd.h>

#include "base/error.hpp"

namespace pindown::detail {
namespace {

// Truncating a loaded object would crash the program anyway, so its data counts as private.
bool within_loaded_object(Range range) {
  Dl_info first{};
  Dl_info last{};
  return dladdr(range.pointer(), &first) != 0 && dladdr(reinterpret_cast<void*>(range.end - 1), &last) != 0 &&
         first.dli_fbase == last.dli_fbase;
}

}  // namespace

UserSubscription::UserSubscription(const SubscriptionOptions& options) : options_(options) {
  const pindown_monitor_kind kind = options.kind;
  const bool through_kernel = kind != PINDOWN_MONITOR_HOOKS && kind != PINDOWN_MONITOR_NONE;
  if (through_kernel) monitor_.start_userfaultfd();
  const bool through_hooks = kind != PINDOWN_MONITOR_UFFD && kind != PINDOWN_MONITOR_NONE;
  if (through_hooks) monitor_.start_hooks();
  if (kind == PINDOWN_MONITOR_HOOKS && !monitor_.hooks_proved()) fail(EOPNOTSUPP, Monitor::kHooksBypassed);
  view_ = monitor_.open_view(through_kernel, through_hooks, options.mirror);
}

pindown_monitor_kind UserSubscription::kind() const noexcept {
  const bool escalated = options_.kind == PINDOWN_MONITOR_HYBRID && monitor_.hooks_bypassed();
  return escalated ? PINDOWN_MONITOR_STRICT : options_.kind;
}

const Refusal* UserSubscription::watch(Range range, Cookie /*cookie*/) noexcept {
  if (options_.kind == PINDOWN_MONITOR_NONE) return &kNoMonitor;
  const Refusal* refusal =
      monitor_.watch(*view_, range, options_.keep_shared ? Backing::shared : Backing::anonymous);
  if (refusal != &kShared || !within_loaded_object(range)) return refusal;
  return monitor_.watch(*view_, range, Backing::private_file);
}

void UserSubscription::unwatch(Range range, Cookie /*cookie*/, const Subscriber& subscriber) noexcept {
  monitor_.unwatch(*view_, range, subscriber);
}

void UserSubscription::drain(Subscriber& subscriber) noexcept {
  for (ChangeList& changes = monitor_.take_changes(*view_); !changes.empty();) {
    subscriber.on_change(changes.pop());
  }
}

int UserSubscription::descriptor() {
  if (!eventfd_) {
    eventfd_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!eventfd_) fail_errno(errno, "eventfd");
    view_->bell->eventfd = eventfd_.get() + 1;
  }
  return eventfd_.get();
}

}  // namespace pindown::detail
