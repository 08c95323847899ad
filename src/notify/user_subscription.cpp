#include "notify/user_subscription.hpp"

namespace pindown::detail {

UserSubscription::UserSubscription(const SubscriptionOptions& options) : options_(options) {
  const pindown_monitor_kind kind = options.kind;
  try {
    if (kind != PINDOWN_MONITOR_HOOKS && kind != PINDOWN_MONITOR_NONE) use(events_.userfaultfd());
    if (kind != PINDOWN_MONITOR_UFFD && kind != PINDOWN_MONITOR_NONE) use(events_.hooks());
    if (kind == PINDOWN_MONITOR_HOOKS && !events_.hooks().proved()) fail(EOPNOTSUPP, HookSource::kBypassed);
    follows_files_ = !options.keep_shared && std::ranges::count(sources_, &events_.hooks()) != 0 &&
                     events_.hooks().proved();
    if (follows_files_) use(events_.files());
    queue_ = events_.dispatcher().open_queue(sources_, options.mirror, options.skips_single_use);
  } catch (...) {
    leave_sources();
    throw;
  }
}

UserSubscription::~UserSubscription() {
  events_.dispatcher().close_queue(std::move(queue_));
  leave_sources();
}

void UserSubscription::use(EventSource& source) {
  source.add_user();
  sources_.push_back(&source);
}

// The userfaultfd goes first, so that the hooks report for as long as it watches anything.
void UserSubscription::leave_sources() noexcept {
  for (EventSource* source : sources_) source->remove_user();
}

pindown_monitor_kind UserSubscription::kind() const noexcept {
  const bool escalated = options_.kind == PINDOWN_MONITOR_HYBRID && probing() == Probing::always;
  return escalated ? PINDOWN_MONITOR_STRICT : options_.kind;
}

Probing UserSubscription::probing() const noexcept {
  if (options_.kind == PINDOWN_MONITOR_HYBRID) return events_.dispatcher().probing();
  const bool probes = options_.kind == PINDOWN_MONITOR_STRICT || options_.kind == PINDOWN_MONITOR_UFFD;
  return probes ? Probing::always : Probing::never;
}

bool UserSubscription::await_events() const noexcept {
  check_files();
  if (probing() == Probing::never || events_.userfaultfd().await_events()) return true;
  events_.userfaultfd().restart_if_lost();
  return false;
}

const Refusal* UserSubscription::watch(Range range, Cookie /*cookie*/, bool checks_files) noexcept {
  if (options_.kind == PINDOWN_MONITOR_NONE) return &kNoMonitor;
  const Allowed allowed = options_.keep_shared ? Allowed::all_shared : Allowed::nothing_shared;
  const Refusal* refusal = events_.dispatcher().watch(*queue_, range, allowed);
  if (refusal == &kMonitorLost && queue_->needs_watches()) {
    events_.userfaultfd().restart_if_lost();
    refusal = events_.dispatcher().watch(*queue_, range, allowed);
  }
  if (refusal == nullptr && !checks_files && needs_file_check(range)) return &kShared;
  return refusal == &kShared && checks_files && follows_files_
             ? events_.files().watch_with_files(*queue_, range)
             : refusal;
}

const Refusal* UserSubscription::accept_promise(Range range) noexcept {
  return options_.kind != PINDOWN_MONITOR_NONE ? events_.dispatcher().accept_promise(*queue_, range)
                                               : nullptr;
}

void UserSubscription::unwatch(Range range, Cookie /*cookie*/, const Subscriber& subscriber) noexcept {
  events_.dispatcher().unwatch(*queue_, range, subscriber);
}

void UserSubscription::drain(Subscriber& subscriber) noexcept {
  clear_descriptor();
  events_.dispatcher().drain(*queue_, subscriber);
}

int UserSubscription::descriptor() {
  if (!ready_) {
    ready_.emplace();
    clear_descriptor();
    queue_->counter->eventfd = &ready_->own_eventfd();
  }
  return ready_->get();
}

void UserSubscription::clear_descriptor() noexcept {
  if (!ready_) return;
  const unsigned start = events_.userfaultfd().starts();
  if (queue_->needs_watches() && std::exchange(start_followed_, start) != start)
    ready_->follow(events_.userfaultfd().eventfd());
  const unsigned file_start = events_.files().starts();
  if (follows_files_ && std::exchange(file_start_followed_, file_start) != file_start)
    ready_->follow(events_.files().descriptor());
  ready_->clear();
  queue_->counter->signalled = false;
}

}  // namespace pindown::detail
