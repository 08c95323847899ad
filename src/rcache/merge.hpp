// When a miss should register more than it was asked to.
//
// It goes by what a card spends. A miss takes in the idle regions that it overlaps, as long as that costs a
// bounded multiple of the miss alone. A sweep grows only to twice its size, so that a sliding window pins a
// linear amount. The caller merges only if that needs no eviction, and tries the plain range if it fails.
#pragma once

#include "rcache/lookup/reference_counts.hpp"
#include "rcache/lookup/region_index.hpp"

namespace pindown::detail {

struct MergeTerms {
  Range bounds;      // the result stays within these
  uint64_t longest;  // and is no longer than this, unless what is wanted is
  uint32_t now;      // as in Region::seen_at
  bool spread_rights;
};

// What is wanted, widened over idle regions that it overlaps. It has only pages that somebody asked for.
RegionSpec plan_merge(const RegionIndex& index, const ReferenceCounts& references, const RegionSpec& wanted,
                      const MergeTerms& terms) noexcept;

}  // namespace pindown::detail
