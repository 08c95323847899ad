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
  EventSources sources;
  if (kind != PINDOWN_MONITOR_HOOKS && kind != PINDOWN_MONITOR_NONE) {
    userfaultfd_ = &events_.userfaultfd();
    sources.push_back(userfaultfd_);
  }
  if (kind != PINDOWN_MONITOR_UFFD && kind != PINDOWN_MONITOR_NONE) {
    events_.hooks().start();
    sources.push_back(&events_.hooks());
  }
  if (kind == PINDOWN_MONITOR_HOOKS && !events_.hooks().proved()) fail(EOPNOTSUPP, HookSource::kBypassed);
  queue_ = events_.dispatcher().open_queue(sources, options.mirror);
}

pindown_monitor_kind UserSubscription::kind() const noexcept {
  const bool escalated = options_.kind == PINDOWN_MONITOR_HYBRID && events_.hooks().bypassed();
  return escalated ? PINDOWN_MONITOR_STRICT : options_.kind;
}

const Refusal* UserSubscription::watch(Range range, Cookie /*cookie*/) noexcept {
  if (options_.kind == PINDOWN_MONITOR_NONE) return &kNoMonitor;
  const Refusal* refusal =
      events_.dispatcher().watch(*queue_, range, options_.keep_shared ? Backing::shared : Backing::anonymous);
  if (refusal != &kShared || !within_loaded_object(range)) return refusal;
  return events_.dispatcher().watch(*queue_, range, Backing::private_file);
}

void UserSubscription::unwatch(Range range, Cookie /*cookie*/, const Subscriber& subscriber) noexcept {
  events_.dispatcher().unwatch(*queue_, range, subscriber);
}

void UserSubscription::drain(Subscriber& subscriber) noexcept {
  for (ChangeList& changes = events_.dispatcher().take_changes(*queue_); !changes.empty();) {
    subscriber.on_change(changes.pop());
  }
}

int UserSubscription::descriptor() {
  if (!eventfd_) {
    eventfd_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!eventfd_) fail_errno(errno, "eventfd");
    queue_->counter->eventfd = eventfd_.get() + 1;
  }
  return eventfd_.get();
}

}  // namespace pindown::detail
