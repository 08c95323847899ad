#include "notify/watched_mappings.hpp"

namespace pindown::detail {

long WatchedMappings::watch(Range range) noexcept {
  const long result = userfaultfd_.watch(range);
  if (result == 0 && !for_good_.overlaps(range)) ranges_.add(range);
  return result;
}

long WatchedMappings::watch_for_good(Range range) noexcept {
  return ranges_.erase(range) && for_good_.add(range) ? userfaultfd_.watch(range) : -ENOMEM;
}

void WatchedMappings::unwatch(Range range) noexcept {
  ranges_.for_each_overlap(range, [&](Range piece) { userfaultfd_.unwatch(piece.intersection(range)); });
  ranges_.erase(range);
}

// Returns what it has watched, which is empty on failure.
Range WatchedMappings::watch_mapping(Range likely, Mappings& mappings, const InFlight& in_flight) noexcept {
  const Range mapping = mappings.anonymous_mapping(likely);
  const Range part = InFlight::Snapshot(in_flight).unchanging_part(mapping, likely.begin);
  return !part.empty() && watch(part) == 0 ? part : Range();
}

// A new mapping that could join either neighbour joins the lower. If only that one were watched, it would
// join the upper instead.
void WatchedMappings::prepare_gap(Range gap, Mappings& mappings, const InFlight& in_flight) noexcept {
  const Range above = pages_of(gap.end, 1);
  if (overlap(pages_of(gap.begin - 1, 1)) && !overlap(above)) watch_mapping(above, mappings, in_flight);
}

// Mappings of different protection count too, as a later mprotect may make them alike.
void WatchedMappings::join(Range range, Mappings& mappings, const InFlight& in_flight) noexcept {
  const size_t page = page_size();
  const auto watch_mapping_at = [&](uintptr_t address) {
    return watch_mapping(address == range.begin ? range : pages_of(address, 1), mappings, in_flight);
  };
  const Range with_sides{range.begin - std::min(range.begin, page), range.end + page};
  for (Range left = with_sides, piece; !(piece = ranges_.first_overlap(left)).empty();
       left.begin = piece.end) {
    for (Range below = piece; !below.empty() && below.begin >= std::max(left.begin + page, range.begin);)
      below = watch_mapping_at(below.begin - page);
    for (Range above; piece.end <= range.end && !(above = watch_mapping_at(piece.end)).empty();)
      piece = above.hull(ranges_.first_overlap(above));
  }
}

void WatchedMappings::note(const Change& change) noexcept {
  if (change.effect == Effect::unmap) {
    any_for_good_gone_ = any_for_good_gone_ || for_good_.overlaps(change.range);
    ranges_.erase(change.range);
    for_good_.erase(change.range);
  }
  if (change.effect != Effect::arrive) return;
  // The inbox keeps no order, so an arrival may be told before its departure.
  const bool may_be_for_good = any_for_good_gone_ || !for_good_.empty();
  if (may_be_for_good) ranges_.erase_at_least(change.range);
  (may_be_for_good ? for_good_ : ranges_).add(change.range);
}

}  // namespace pindown::detail
