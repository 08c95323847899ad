#include "rcache/lookup/region_index.hpp"

namespace pindown::detail {

bool RegionIndex::insert(Region& region) noexcept {
  if (region.iova_offset == 0) return plain_.insert(region);
  with_iova_.insert(region);
  RegionExtras& node = *region.extras;
  const Range keys = keys_of(region.range(), region.iova_offset);
  node.begin = keys.begin;
  node.end = keys.end;
  return by_key_.insert(node);
}

void RegionIndex::erase(Region& region) noexcept {
  if (region.iova_offset == 0) return plain_.erase(region);
  with_iova_.erase(region);
  by_key_.erase(*region.extras);
}

}  // namespace pindown::detail
