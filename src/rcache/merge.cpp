#include "rcache/merge.hpp"

namespace pindown::detail {
namespace {

// A miss pins at most this many times what it asked for. So a sliding window re-pins a linear amount,
// and no region grows for ever.
constexpr size_t kGrowth = 2;
// Below this, a registration's fixed cost outweighs its pages.
constexpr size_t kAlwaysWorthIt = size_t{64} << 10;

// Whether each right of the pair was asked for on every page of the pair.
bool rights_stay_put(const RegionSpec& a, const RegionSpec& b) {
  return (a.bytes.contains(b.bytes) || grants(b.access, a.access)) &&
         (b.bytes.contains(a.bytes) || grants(a.access, b.access));
}

}  // namespace

RegionSpec plan_merge(const IntervalTree& tree, const RegionSpec& wanted, Range bounds,
                      bool spread_rights) noexcept {
  const size_t longest =
      std::max(kAlwaysWorthIt, std::min(wanted.bytes.size(), SIZE_MAX / kGrowth) * kGrowth);
  RegionSpec plan = wanted;
  tree.for_each_overlap(wanted.bytes, [&](const IntervalNode& node) {
    const auto& region = static_cast<const Region&>(node);
    const RegionSpec other = region.spec();
    const Range joined = plan.bytes.hull(other.bytes);
    const bool alike =
        other.iova_offset == plan.iova_offset && ((other.access ^ plan.access) & ~kRights) == 0;
    if (region.state == Region::State::cached && !region.over_budget && !region.has(Region::kOnDevice) &&
        alike && joined.size() <= longest && bounds.contains(joined) &&
        (spread_rights || rights_stay_put(plan, other))) {
      plan = {joined, plan.iova_offset, plan.access | other.access};
    }
  });
  return plan;
}

}  // namespace pindown::detail
