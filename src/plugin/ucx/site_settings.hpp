// What the user or the site has asked of UCX.
#pragma once

#include <ucp/api/ucp.h>

#include "plugin/job/job.hpp"
#include "plugin/ucx/library.hpp"

namespace pindown::ucx {

// The variable UCX_<setting>, with or without the prefix IB_. Null if it is not set.
const char* users_choice(const char* setting) noexcept;

// RCACHE_MAX_SIZE and RCACHE_MAX_REGIONS, from a variable, ucx.conf or the program. Until 1.15 they are
// settings of the ib domain.
job::SiteLimits limits_of_ucp(const Library& library, const ucp_config_t* config) noexcept;
job::SiteLimits limits_of_domain(const Library& library, const void* config) noexcept;

}  // namespace pindown::ucx
