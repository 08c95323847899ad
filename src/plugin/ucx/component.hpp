// The memory-domain plugin: our cache takes the place of UCX's, in front of its RDMA domains.
#pragma once

#include "plugin/ucx/layout.hpp"

namespace pindown::ucx {

// `self` registers nothing, and stands in for ib in tests and benchmarks on a machine with no RDMA.
bool self_stands_in() noexcept;

// Adds a domain that does nothing but show in `ucx_info -d` that pindown is loaded.
void register_own_component() noexcept;

// Each domain that the component opens from now on gets a cache.
void wrap(Component& component) noexcept;

// Whether the user has set UCX_<setting>, with or without the prefix IB_. Null if not.
const char* users_choice(const char* setting) noexcept;

}  // namespace pindown::ucx
