#include "plugin/job/job.hpp"

#include <pindown/monitor.h>

#include <atomic>

#include "base/printable.hpp"
#include "base/verbs_library.hpp"
#include "plugin/fork_safety.h"
#include "plugin/job/foreign_monitor.hpp"
#include "plugin/job/place.hpp"

namespace pindown::job {

detail::Relaxed<bool> PinningForACache::ever_;
constinit thread_local int PinningForACache::depth_ = 0;

PinningForACache::PinningForACache() noexcept {
  if (!ever_) ever_ = true;
  depth_ = depth_ + 1;
}

const char* why_cannot_cache(pindown_options options) noexcept {
  options.struct_size = sizeof(options);
  if (pindown_options_resolve(&options) != 0) return pindown_last_error();
  uint64_t counter = 0;
  pindown_monitor* monitor = nullptr;
  if (pindown_monitor_create(&counter, &options, &monitor) != 0) return pindown_last_error();
  unsigned kind = 0;
  pindown_monitor_get_kind(monitor, &kind);
  pindown_monitor_destroy(monitor);
  if (is_switched_on("PINDOWN_REQUIRE") &&
      misses_changes(pindown_monitor_name(kind), pindown_doubt() != nullptr))
    return "the monitor would miss some changes (see `pindown info`)";
  const bool keeps_nothing = kind == PINDOWN_MONITOR_NONE && options.monitor != kind;
  return keeps_nothing ? "the process has doubt, and cannot use a userfaultfd" : nullptr;
}

const char* why_cannot_guard() noexcept { return why_cannot_cache(ForeignMonitor::options()); }

bool fork_init_stands() noexcept {
  const auto* verbs = detail::VerbsLibrary::if_loaded();
  return user_wants_fork_init() || (verbs != nullptr && verbs->is_fork_initialized() == IBV_FORK_ENABLED);
}

pindown_cache* create_cache(const pindown_backend& backend, pindown_options options,
                            SiteLimits limits) noexcept {
  options.struct_size = sizeof(options);
  options.flags |= PINDOWN_SOFT_BUDGET;
  options.local_ranks = local_ranks();
  if (pindown_options resolved = options; pindown_options_resolve(&resolved) == 0) {
    if (limits.bytes != 0 && limits.bytes < resolved.max_bytes) options.max_bytes = limits.bytes;
    if (limits.regions != 0 && limits.regions < resolved.max_regions) options.max_regions = limits.regions;
  }
  pindown_cache* cache = nullptr;
  if (pindown_cache_create(&backend, &options, &cache) == 0) return cache;
  static std::atomic<bool> said;
  if (!said.exchange(true)) detail::warn("not caching: ", pindown_last_error());
  return nullptr;
}

}  // namespace pindown::job
