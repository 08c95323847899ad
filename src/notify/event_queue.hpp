// What the dispatcher keeps for one subscriber. The dispatcher's lock guards it.
#pragma once

#include <boost/intrusive/list_hook.hpp>
#include <optional>

#include "notify/change.hpp"
#include "notify/change_counter.hpp"
#include "notify/changed_ranges.hpp"
#include "notify/event_source.hpp"
#include "notify/single_use_mappings.hpp"

namespace pindown::detail {

struct EventQueue : boost::intrusive::list_base_hook<> {
  EventQueue(Pool<RangeSet::Piece>& pool, const EventSources& wanted)
      : watched(pool), promised(pool), lasting(pool), changed(pool), sources(wanted) {}

  [[nodiscard]] bool uses(const EventSource* source) const {
    return std::ranges::count(sources, source) != 0;
  }
  [[nodiscard]] bool needs_watches() const {
    return std::ranges::any_of(sources, &EventSource::needs_watches);
  }

  // Whatever leaves `watched` counts as changed, so a watch is never forgotten with its regions alive.
  void receive(const Change& change) noexcept {
    if (change.effect == Effect::unmap && single_use) single_use->note_unmap(change.range);
    if (change.effect != Effect::discard && !lasting.empty()) {
      promised.erase_at_least(change.range);
      lasting.erase(change.range);
    }
    if (!watched.overlaps(change.range)) return;
    changed.add(change.effect == Effect::discard ? change.range : watched.erase_at_least(change.range));
    counter->increment();
  }

  RangeSet watched;   // whole mappings as they were when watched, less what has been unmapped since
  RangeSet promised;  // shared memory that the user has vouched for, until it is unmapped
  RangeSet
      lasting;  // stays watched with no region in it: what is promised, and files, which are slow to watch
  ChangedRanges changed;
  std::optional<SingleUseMappings> single_use;  // if the subscriber can do without a watch
  const EventSources sources;
  ChangeCounter* counter = nullptr;
};

}  // namespace pindown::detail
