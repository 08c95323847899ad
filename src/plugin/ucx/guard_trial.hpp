// Proves, before the program relies on it, that UCX's hits pass the guard and that a change ends a region.
#pragma once

#include <ucp/api/ucp.h>

#include "plugin/ucx/guard.hpp"

namespace pindown::ucx {

// For a version that we know. It makes a cache of its own with the parameters of UCX's first, and pins
// nothing.
void try_on_a_copy_of(Guard& guard, const uintptr_t* params) noexcept;

// For any other version. It uses only UCX's public calls, which register one page twice. It does nothing
// unless the guard is untried.
void try_on_a_context(Guard& guard, ucp_context_h context) noexcept;

}  // namespace pindown::ucx
