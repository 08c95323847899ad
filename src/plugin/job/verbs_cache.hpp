// Verbs' own calls, with a cache behind them for each protection domain. A remote key then outlives
// ibv_dereg_mr, which only a cache's users expect. The program must have loaded a libibverbs that
// VerbsLibrary takes.
#pragma once

#include <infiniband/verbs.h>

#include "plugin/job/job.hpp"

namespace pindown::job::verbs_cache {

PINDOWN_EXPORT ibv_mr* register_at(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                                   unsigned access) noexcept;
PINDOWN_EXPORT int deregister(ibv_mr* mr) noexcept;
PINDOWN_EXPORT int free_domain(ibv_pd* pd) noexcept;

// Whether the cache has handed it out. Verbs would take such a one for its own.
PINDOWN_EXPORT bool is_ours(const ibv_mr* mr) noexcept;
// As ibv_rereg_mr, for one that is.
PINDOWN_EXPORT int register_again(ibv_mr* mr, int flags, ibv_pd* pd, void* address, size_t length,
                                  unsigned access) noexcept;
// Before the device is closed with domains that have not been freed.
PINDOWN_EXPORT void end_caches_of(const ibv_context* device) noexcept;

// Sends one library's calls here, by rewriting its imports. False if they cannot be had.
PINDOWN_EXPORT bool put_beneath(const void* address_in_library, SiteLimits limits) noexcept;

}  // namespace pindown::job::verbs_cache
