// What the user or the site has asked of UCX.
#pragma once

#include <ucp/api/ucp.h>

#include "plugin/ucx/layout.hpp"
#include "plugin/ucx/library.hpp"

namespace pindown::ucx {

// The variable UCX_<setting>, with or without the prefix IB_. Null if it is not set.
const char* users_choice(const char* setting) noexcept;

// The name of a limit on UCX's cache that a variable, ucx.conf or the program has set, or nothing. Both
// pointers may be null.
std::string limit_on_cache(const Library& library, const ucp_config_t* programs, Component* rdma);

}  // namespace pindown::ucx
