// The memory-domain plugin: our cache takes the place of UCX's, in front of its RDMA domains.
#pragma once

#include "plugin/job/job.hpp"
#include "plugin/ucx/layout.hpp"
#include "plugin/ucx/library.hpp"

namespace pindown::ucx {

// `self` registers nothing, and stands in for ib in tests and benchmarks on a machine with no RDMA.
bool self_stands_in() noexcept;

// Adds a domain that does nothing but show in `ucx_info -d` that pindown is loaded. Only one copy of UCX can
// have it.
void register_own_component(const Library& of) noexcept;

// Each domain that the component opens from now on gets a cache. It must be of the same copy of UCX.
void wrap(Component& component) noexcept;
// For those that have no limits of their own.
void limit_next_domains(job::SiteLimits limits) noexcept;

}  // namespace pindown::ucx
