// Puts a cache in front of one memory domain's registration.
#pragma once

#include "plugin/ucx/layout.hpp"

namespace pindown::ucx {

// The domain's own mem_reg becomes the cache's backend, until the domain closes. A domain that returns one
// dummy handle for all memory needs `dummy_handles`.
void put_cache_in_front(Md& md, unsigned ucx_minor, bool dummy_handles);

}  // namespace pindown::ucx
