// Chooses the monitor behind a subscription.
#include <pindown/device.h>

#include "base/error.hpp"
#include "config/settings.hpp"
#include "notify/module_subscription.hpp"
#include "notify/user_subscription.hpp"

namespace pindown::detail {
namespace {

SubscriptionPtr start(SubscriptionOptions options, pindown_monitor_kind kind) {
  options.kind = kind;
  if (kind == PINDOWN_MONITOR_MODULE) return SubscriptionPtr(new ModuleSubscription(options.mirror));
  return SubscriptionPtr(new UserSubscription(options));
}

SubscriptionPtr start_best(const SubscriptionOptions& options) {
  // Having no module is usual, so it throws nothing: AddressSanitizer cannot throw in a C program that loads
  // us late.
  if (access(PINDOWN_DEVICE_PATH, F_OK) == 0) {
    try {
      return start(options, PINDOWN_MONITOR_MODULE);
    } catch (const Error&) {
      // `pindown info` says why, and nothing is lost.
    }
  }
  return start(options, PINDOWN_MONITOR_HYBRID);
}

// Null unless some change has gone past a stock stack's hooks.
Dispatcher* dispatcher_with_unseen_changes() noexcept {
  ProcessMonitor* monitor = ProcessMonitor::if_made();
  return monitor != nullptr && monitor->dispatcher.unseen().any() ? &monitor->dispatcher : nullptr;
}

}  // namespace

SubscriptionPtr subscribe(const SubscriptionOptions& options) {
  if (options.kind == PINDOWN_MONITOR_AUTO) return start_best(options);
  try {
    return start(options, options.kind);
  } catch (const Error& error) {
    fail(error.code(), "the '", monitor_name(options.kind), "' monitor cannot start: ", error.what());
  }
}

void note_end_by_change(Range region, Range changed) noexcept {
  if (Dispatcher* dispatcher = dispatcher_with_unseen_changes())
    dispatcher->with_lock([&] { dispatcher->unseen().note_end(region, changed); });
}

bool note_missed_request(Range request) noexcept {
  Dispatcher* dispatcher = dispatcher_with_unseen_changes();
  return dispatcher != nullptr &&
         dispatcher->with_lock([&] { return dispatcher->unseen().note_request(request); });
}

const char* process_doubt() noexcept {
  const ProcessMonitor* monitor = ProcessMonitor::if_made();
  return monitor != nullptr ? monitor->doubt.text() : nullptr;
}

}  // namespace pindown::detail
