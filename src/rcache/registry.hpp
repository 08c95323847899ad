// The process's caches, for what concerns them all: forks, ending threads and statistics.
#pragma once

#include "rcache/observer.h"
#include "rcache/uncached_counts.hpp"

namespace pindown::detail {

class Cache;

void register_cache(Cache& cache);
// Its statistics stay in the process's sums.
void retire_cache(Cache& cache) noexcept;
// From now, idle pins give way to a fork that they could make fail. The caller has no cache's lock.
void yield_at_forks() noexcept;
// The thread has had this index among the ReferenceCounts.
void note_end_of_thread(size_t index) noexcept;
pindown_stats process_stats() noexcept;
pindown_figures process_figures() noexcept;
UncachedCounts& process_uncached() noexcept;

}  // namespace pindown::detail
