// The one place that registers with verbs.
#pragma once

#include <infiniband/verbs.h>

namespace pindown::detail {

// Returns 0 or a negative errno.
int register_region(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access,
                    ibv_mr*& mr) noexcept;

}  // namespace pindown::detail
