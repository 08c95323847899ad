// What the dispatcher keeps for one subscriber. The dispatcher's lock guards it.
#pragma once

#include "notify/change_counter.hpp"
#include "notify/changed_ranges.hpp"

namespace pindown::detail {

struct EventQueue {
  explicit EventQueue(Pool<RangeSet::Piece>& pool) : changed(pool) {}

  ChangedRanges changed;
  ChangeCounter* counter = nullptr;
};

}  // namespace pindown::detail
