// The addresses that are known to have private memory, whose pages only this process's own calls can change.
// A watch there needs no system call. What is not listed may be anything, so it is always safe to forget.
#pragma once

#include "notify/change.hpp"
#include "notify/range_set.hpp"

namespace pindown::detail {

// Not thread-safe. Safe beneath malloc.
class PrivateMemory {
 public:
  explicit PrivateMemory(Pool<RangeSet::Piece>& pool) : accessible_(pool), reserved_(pool) {}

  [[nodiscard]] bool contains(Range range) const noexcept { return accessible_.contains(range); }

  void note(const Change& change) noexcept {
    if (change.takes_mapping()) {
      accessible_.erase_at_least(change.range);
      reserved_.erase_at_least(change.range);
    }
    if (change.effect == Effect::map_private) accessible_.add(change.range);
    if (change.effect == Effect::map_reserved) reserved_.add(change.range);
    if (change.effect == Effect::allow_access) move(change.range, reserved_, accessible_);
    if (change.effect == Effect::forbid_access) move(change.range, accessible_, reserved_);
  }

 private:
  static void move(Range range, RangeSet& from, RangeSet& to) noexcept {
    from.for_each_overlap(range, [&](Range piece) { to.add(piece.intersection(range)); });
    from.erase_at_least(range);
  }

  RangeSet accessible_;
  RangeSet reserved_;
};

}  // namespace pindown::detail
