// Caches the registrations of one memory domain.
#pragma once

#include "plugin/job/job.hpp"
#include "plugin/ucx/layout.hpp"

namespace pindown::ucx {

// Set while the calling thread makes a registration whose failure is no error.
extern constinit thread_local bool hiding_errors;

// The domain's own mem_reg becomes the cache's backend, until the domain closes. A domain that returns one
// dummy handle for all memory needs `dummy_handles`.
void cache_registrations_of(Md& md, unsigned ucx_minor, bool dummy_handles, job::SiteLimits limits) noexcept;

// Each one then dies as soon as no request holds it.
void end_every_cached_key() noexcept;

}  // namespace pindown::ucx
