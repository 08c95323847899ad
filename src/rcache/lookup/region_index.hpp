// Finds regions by their pages: all of them, or only those that are alike, which means that they have one
// iova offset. Many iovas on one buffer so cost no more than many buffers.
#pragma once

#include "rcache/region.hpp"

namespace pindown::detail {

// Not thread-safe, except as find_container allows. No visitor may change it. A region that has an iova
// offset must have extras, and is in one index at most.
class RegionIndex {
 public:
  // Returns whether it may overlap one that is alike.
  bool insert(Region& region) noexcept;
  void erase(Region& region) noexcept;

  // The first that `accept` takes. With no offset given, it looks at all.
  template <typename Accept>
  Region* find_overlap(Range range, std::optional<uint64_t> iova_offset, Accept accept) const {
    const auto accept_own = [&](IntervalNode& node) { return accept(static_cast<Region&>(node)); };
    if (iova_offset.value_or(0) != 0) {
      return region_of(by_key_.find_overlap(keys_of(range, *iova_offset), [&](IntervalNode& node) {
        return region_of(&node)->iova_offset == *iova_offset && accept(*region_of(&node));
      }));
    }
    IntervalNode* found = plain_.find_overlap(range, accept_own);
    return static_cast<Region*>(found != nullptr || iova_offset ? found
                                                                : with_iova_.find_overlap(range, accept_own));
  }
  template <typename Visit>
  void for_each_overlap(Range range, std::optional<uint64_t> iova_offset, Visit visit) const {
    find_overlap(range, iova_offset, [&](Region& region) {
      visit(region);
      return false;
    });
  }
  [[nodiscard]] bool has_overlap(Range range, std::optional<uint64_t> iova_offset) const noexcept {
    return find_overlap(range, iova_offset, [](const Region&) { return true; }) != nullptr;
  }

  // As IntervalTree::find_container. `accept` must check the bytes and the offset.
  template <typename Accept>
  Region* find_container(const Transfer& transfer, size_t steps, Accept accept) const {
    if (transfer.iova_offset == 0) {
      return static_cast<Region*>(plain_.find_container(
          transfer.bytes(), steps, [&](IntervalNode& node) { return accept(static_cast<Region&>(node)); }));
    }
    return region_of(by_key_.find_container(keys_of(transfer.bytes(), transfer.iova_offset), steps,
                                            [&](IntervalNode& node) { return accept(*region_of(&node)); }));
  }

  // The numbers of the range's pages, moved by a hash of the offset. They do not wrap.
  static Range keys_of(Range range, uint64_t iova_offset) noexcept {
    const uint64_t shift = spread(iova_offset) >> 1;
    return {range.begin / page_size() + shift, (range.end - 1) / page_size() + 1 + shift};
  }

  // For tests.
  [[nodiscard]] bool valid() const { return plain_.valid() && with_iova_.valid() && by_key_.valid(); }

 private:
  static Region* region_of(IntervalNode* extras) noexcept {
    return extras != nullptr ? static_cast<RegionExtras*>(extras)->region : nullptr;
  }

  IntervalTree plain_;      // the regions whose offset is 0
  IntervalTree with_iova_;  // the others
  IntervalTree by_key_;     // the others again, by their extras
};

}  // namespace pindown::detail
