// The one place that registers with verbs.
#pragma once

#include <pindown/pindown.h>

#include "base/verbs_library.hpp"

namespace pindown::detail {

// For a caller that has been given an object of verbs. It throws if there is no usable libibverbs.
const VerbsLibrary& required_verbs();

// Returns 0 or a negative errno. `required_verbs` must have succeeded.
int register_region(ibv_pd* pd, const pindown_pin_request& request, ibv_mr*& mr) noexcept;

}  // namespace pindown::detail
