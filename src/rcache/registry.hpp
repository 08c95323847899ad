// The process's caches, for fork and for process-wide statistics.
#pragma once

#include "rcache/observer.h"
#include "rcache/uncached_counts.hpp"

namespace pindown::detail {

class Cache;

void register_cache(Cache& cache);
// Its statistics stay in the process's sums.
void retire_cache(Cache& cache) noexcept;
pindown_stats process_stats() noexcept;
pindown_figures process_figures() noexcept;
// Starts the recycler, if the process may have one. Returns null, or why not.
const char* recycle_freed_blocks() noexcept;
UncachedCounts& process_uncached() noexcept;

}  // namespace pindown::detail
