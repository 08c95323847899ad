// The guard: UCX keeps its own cache and its own hooks, and each lookup also checks our counter.
//
// Changes are fetched by the thread that looks up, and handed to UCX as unmaps. Pushing them from another
// thread would leave a moment in which a lookup is stale.
#pragma once

#include <string>

#include "plugin/ucx/layout.hpp"

namespace pindown::ucx {

// From now the caches that UCX makes are guarded, if a trial shows that this works. Throws if it cannot
// begin.
void start_guard(const std::string& why);

// The rest is for the trial.

enum class GuardState : uint8_t { off, untried, on_trial, proved };
GuardState guard_state() noexcept;
void begin_trial() noexcept;
// After a failure, UCX's caches work as they would without us.
void end_trial(bool passed) noexcept;

struct TrialCounts {
  uint64_t registrations;  // that were watched first
  uint64_t hits;
};
// The calling thread's.
TrialCounts trial_counts() noexcept;

// The guard's versions of ucs_rcache_create, ucs_rcache_get and ucs_rcache_destroy.
ucs_status_t guarded_create(uintptr_t* params, const char* name, void* statistics, void** cache) noexcept;
ucs_status_t guarded_get(void* cache, uintptr_t address, size_t length, uintptr_t a, uintptr_t b, uintptr_t c,
                         uintptr_t d, uintptr_t e) noexcept;
void guarded_destroy(void* cache) noexcept;

}  // namespace pindown::ucx
