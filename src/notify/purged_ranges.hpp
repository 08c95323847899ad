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

  // For a discard that has just lifted a watch. Returns whether that should stay so.
  bool leave_unwatched(Range range) noexcept {
    if (run_ < kRun) return ++run_, false;
    const bool joins_another = ranges_.overlaps({range.begin - 1, range.end + 1});
    return (joins_another || ranges_.size() < kMostPieces) && ranges_.add(range);
  }
  [[nodiscard]] bool contain(Range range) const noexcept { return ranges_.contains(range); }
  // The range is unmapped, or watched again.
  void forget(Range range) noexcept {
    run_ = 0;
    if (!ranges_.empty()) ranges_.erase_at_least(range);
  }
  // Hands each over, to be watched again.
  template <typename Visit>
  void give_up(Visit visit) noexcept {
    ranges_.for_each_overlap(kAllAddresses, visit);
    forget(kAllAddresses);
  }

 private:
  RangeSet ranges_;
  unsigned run_ = 0;
};

}  // namespace pindown::detail
