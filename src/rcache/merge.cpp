#include "rcache/merge.hpp"

namespace pindown::detail {
namespace {

// A miss pins at most this many times what it asked for. So a sliding window re-pins a linear amount,
// and no region grows for ever.
constexpr size_t kGrowth = 2;
// Below this, a registration's fixed cost outweighs its pages.
constexpr size_t kAlwaysWorthIt = size_t{64} << 10;

// Whether each right of the pair was asked for on every page of the pair.
bool rights_stay_put(const Shape& a, const Shape& b) {
  return (a.range.contains(b.range) || grants(b.access, a.access)) &&
         (b.range.contains(a.range) || grants(a.access, b.access));
}

}  // namespace

Shape plan_merge(const IntervalTree& tree, const Shape& wanted, Range bounds, bool spread_rights) noexcept {
  const size_t longest =
      std::max(kAlwaysWorthIt, std::min(wanted.range.size(), SIZE_MAX / kGrowth) * kGrowth);
  Shape plan = wanted;
  tree.for_each_overlap(wanted.range, [&](const IntervalNode& node) {
    const auto& region = static_cast<const Region&>(node);
    const Shape other = region.shape();
    const Range joined = plan.range.hull(other.range);
    const bool alike = other.delta == plan.delta && ((other.access ^ plan.access) & ~kRights) == 0;
    if (region.state == Region::State::live && alike && joined.size() <= longest && bounds.contains(joined) &&
        (spread_rights || rights_stay_put(plan, other))) {
      plan = {joined, plan.delta, plan.access | other.access};
    }
  });
  return plan;
}

}  // namespace pindown::detail
