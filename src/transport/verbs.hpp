// The one place that registers with verbs.
#pragma once

#include <infiniband/verbs.h>
#include <pindown/pindown.h>

namespace pindown::detail {

// Returns 0 or a negative errno.
int register_region(ibv_pd* pd, const pindown_pin_request& request, ibv_mr*& mr) noexcept;

}  // namespace pindown::detail
