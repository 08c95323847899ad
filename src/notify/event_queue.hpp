// What the dispatcher keeps for one subscriber. The dispatcher's lock guards it.
#pragma once

#include <boost/intrusive/list_hook.hpp>

#include "notify/change_counter.hpp"
#include "notify/change_list.hpp"
#include "notify/event_source.hpp"
#include "notify/range_set.hpp"

namespace pindown::detail {

struct EventQueue : boost::intrusive::list_base_hook<> {
  EventQueue(Pool<RangeSet::Piece>& pool, const EventSources& wanted) : watched(pool), sources(wanted) {}

  [[nodiscard]] bool uses(const EventSource* source) const {
    return std::ranges::count(sources, source) != 0;
  }

  RangeSet watched;  // whole mappings as they were when watched, less what has been unmapped since
  const EventSources sources;
  ChangeCounter* counter = nullptr;
  std::array<ChangeList, 2> lists;  // one fills while the subscriber reads the other
  size_t filling = 0;
};

}  // namespace pindown::detail
