// The parts of watched mappings that stay unwatched, because an allocator keeps discarding them.
//
// A hook lifts the watch for a discard and then restores it, which costs two system calls. Leaving it lifted
// splits the mapping instead. So that is done only in a long run of discards, and only in a few places.
#pragma once

#include "notify/range_set.hpp"

namespace pindown::detail {

// It needs the dispatcher's lock. Freshness does not rest on it: what is left unwatched counts as changed.
class PurgedRanges {
 public:
  static constexpr unsigned kRun = 64;
  static constexpr size_t kMostPieces = 32;

  explicit PurgedRanges(Pool<RangeSet::Piece>& pool) : ranges_(pool) {}

  // Counts a discard of watched memory, and returns whether its range may be added.
  bool has_room_for(Range range) noexcept {
    if (run_ < kRun) return ++run_, false;
    return ranges_.overlaps({range.begin - 1, range.end + 1}) || ranges_.size() < kMostPieces;
  }
  bool add(Range range) noexcept { return ranges_.add(range); }
  [[nodiscard]] bool contain(Range range) const noexcept { return ranges_.contains(range); }
  // The range is unmapped, or a subscriber watches it.
  void forget(Range range) noexcept {
    run_ = 0;
    if (!ranges_.empty()) ranges_.erase_at_least(range);
  }
  template <typename Choose>
  void forget_if(Choose choose) noexcept {
    if (ranges_.empty()) return;
    ranges_.for_each_overlap(kAllAddresses, [&](Range piece) {
      if (choose(piece)) ranges_.erase(piece);
    });
  }
  template <typename Visit>
  void for_each(Visit visit) const noexcept {
    ranges_.for_each_overlap(kAllAddresses, visit);
  }

 private:
  RangeSet ranges_;
  unsigned run_ = 0;
};

}  // namespace pindown::detail
