#include "rcache/merge.hpp"

namespace pindown::detail {
namespace {

// A card takes about 21 µs for a registration, and as long again for so many bytes of it.
constexpr size_t kFixedCostInBytes = size_t{932} << 10;

// Whether each right of the pair was asked for on every page of the pair.
bool rights_stay_put(const RegionSpec& a, const RegionSpec& b) {
  return (a.bytes.contains(b.bytes) || grants(b.access, a.access)) &&
         (b.bytes.contains(a.bytes) || grants(a.access, b.access));
}

// A sweep leaves the previous miss's region for new pages, and seldom comes back to straddle the two.
bool is_a_sweep(const RegionIndex& index, const RegionSpec& wanted, uint32_t now) {
  constexpr uint32_t kRecentMisses = 2;
  bool follows_a_miss = false;
  uintptr_t covered_to = wanted.bytes.begin;
  index.for_each_overlap(wanted.bytes, wanted.iova_offset, [&](const Region& region) {
    follows_a_miss = follows_a_miss || now - region.seen_at < kRecentMisses;
    if (region.begin <= covered_to) covered_to = std::max<uintptr_t>(covered_to, region.end);
  });
  return follows_a_miss && covered_to < wanted.bytes.end;
}

}  // namespace

RegionSpec plan_merge(const RegionIndex& index, const ReferenceCounts& references, const RegionSpec& wanted,
                      const MergeTerms& terms) noexcept {
  constexpr size_t kMostCost = 8;  // times that of the miss alone
  constexpr size_t kSmallRegion = size_t{64} << 10;
  const size_t length = std::min(wanted.bytes.size(), SIZE_MAX / 4 / kMostCost);
  const bool sweeps = is_a_sweep(index, wanted, terms.now);
  const size_t worth_it =
      sweeps ? std::max(2 * length, kSmallRegion) : kMostCost * (length + kFixedCostInBytes);
  // With this much of a larger neighbour, no later request of the same length can straddle the two.
  const Range margins{wanted.bytes.begin - std::min(wanted.bytes.begin, length),
                      wanted.bytes.end + std::min(UINTPTR_MAX - wanted.bytes.end, length)};
  RegionSpec plan = wanted;
  index.for_each_overlap(wanted.bytes, wanted.iova_offset, [&](const Region& region) {
    RegionSpec other = region.spec();
    if (!sweeps && plan.bytes.hull(other.bytes).size() > worth_it)
      other.bytes = other.bytes.intersection(margins);
    const Range joined = plan.bytes.hull(other.bytes);
    const bool has_same_modes = ((other.access ^ plan.access) & ~kRights) == 0;
    // A held region would stay pinned beside its copy.
    if (joined.size() <= std::min<uint64_t>(worth_it, terms.longest) &&
        region.state == Region::State::cached && !region.over_budget && !region.has(Region::kOnDevice) &&
        has_same_modes && terms.bounds.contains(joined) &&
        (terms.spread_rights || rights_stay_put(plan, other)) && !references.held(region)) {
      plan = {joined, plan.iova_offset, plan.access | other.access};
    }
  });
  return plan;
}

}  // namespace pindown::detail
