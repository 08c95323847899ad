// When a miss should register more than it was asked to.
#pragma once

#include "rcache/region.hpp"

namespace pindown::detail {

// The wanted shape, widened over live regions that it overlaps. It has only pages that somebody asked for.
Shape plan_merge(const IntervalTree& tree, const Shape& wanted, Range bounds, bool spread_rights) noexcept;

}  // namespace pindown::detail
