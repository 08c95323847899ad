#include "notify/hook_source.hpp"

namespace pindown::detail {

void HookSource::start() {
  const std::lock_guard locked(starting_);
  if (started_ && !hooks_intact()) after_overwrite();
  install_hooks(*this);
  proved_ = prove_hooks_fire();
  started_ = true;
  // Moving the counters makes each subscriber notice that it must now probe.
  if (!proved_ && !bypassed_.exchange(true)) dispatcher_.increment_all_counters();
}

const Refusal* HookSource::prepare() noexcept try {
  if (!hooks_intact()) start();
  return nullptr;
} catch (const std::exception&) {
  return &kMonitorLost;
}

}  // namespace pindown::detail
