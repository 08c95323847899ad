// Chooses the monitor behind a subscription.
#include <pindown/device.h>

#include <cstdio>

#include "base/error.hpp"
#include "notify/module_subscription.hpp"
#include "notify/user_subscription.hpp"

namespace pindown::detail {
namespace {

SubscriptionPtr start(SubscriptionOptions options, pindown_monitor_kind kind) {
  options.kind = kind;
  if (kind == PINDOWN_MONITOR_MODULE) return SubscriptionPtr(new ModuleSubscription(options.mirror));
  return SubscriptionPtr(new UserSubscription(options));
}

const char* what_is_lost(pindown_monitor_kind kind) {
  switch (kind) {
    case PINDOWN_MONITOR_STRICT:
      return "each hit makes a system call";
    case PINDOWN_MONITOR_UFFD:
      return "each hit makes a system call, and shmat(SHM_REMAP) and MADV_GUARD_INSTALL go unseen";
    case PINDOWN_MONITOR_HOOKS:
      return "changes made by raw system calls go unseen";
    default:
      return "no registration is kept";
  }
}

void warn_once(pindown_monitor_kind kind, const std::string& cause) {
  static std::atomic<bool> warned;
  if (warned.exchange(true)) return;
  std::fprintf(stderr, "pindown: using the '%s' monitor, so %s: %s. PINDOWN_MONITOR=%s silences this.\n",
               monitor_name(kind), what_is_lost(kind), cause.c_str(), monitor_name(kind));
}

// With HMM, a GPU's kernel can read any of the process's memory, but the driver refuses a mapping that has a
// userfaultfd. The program may load CUDA at any time, so it is enough that the driver is there.
bool may_use_nvidia_hmm() {
  char disabled = 'Y';
  open_to_read("/sys/module/nvidia_uvm/parameters/uvm_disable_hmm").read(&disabled, 1);
  return disabled == 'N' && access("/dev/nvidia-uvm", F_OK) == 0;
}

SubscriptionPtr start_best(const SubscriptionOptions& options) {
  std::string cause;
  for (const pindown_monitor_kind kind :
       {PINDOWN_MONITOR_MODULE, PINDOWN_MONITOR_HYBRID, PINDOWN_MONITOR_UFFD, PINDOWN_MONITOR_HOOKS}) {
    // Having no module is usual, so it throws nothing: AddressSanitizer cannot throw in a C program that
    // loads us late.
    if (kind == PINDOWN_MONITOR_MODULE && access(PINDOWN_DEVICE_PATH, F_OK) != 0) continue;
    if ((kind == PINDOWN_MONITOR_HYBRID || kind == PINDOWN_MONITOR_UFFD) && may_use_nvidia_hmm()) {
      cause = "NVIDIA's driver would refuse memory that has a userfaultfd";
      continue;
    }
    try {
      SubscriptionPtr subscription = start(options, kind);
      if (kind == PINDOWN_MONITOR_HYBRID && !ProcessEvents::get().hooks().proved())
        cause = HookSource::kBypassed;
      if (!cause.empty()) warn_once(subscription->kind(), cause);
      return subscription;
    } catch (const Error& error) {
      if (kind == PINDOWN_MONITOR_HYBRID) cause = error.what();
    }
  }
  SubscriptionPtr subscription = start(options, PINDOWN_MONITOR_NONE);
  warn_once(PINDOWN_MONITOR_NONE, cause);
  return subscription;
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

}  // namespace pindown::detail
