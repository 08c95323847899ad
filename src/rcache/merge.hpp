// When a miss should register more than it was asked to.
#pragma once

#include "rcache/region.hpp"

namespace pindown::detail {

// What is wanted, widened over cached regions that it overlaps. It has only pages that somebody asked for.
RegionSpec plan_merge(const IntervalTree& tree, const RegionSpec& wanted, Range bounds,
                      bool spread_rights) noexcept;

}  // namespace pindown::detail
