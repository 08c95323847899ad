// The memory that our userfaultfd has. That is more than the subscribers watch.
//
// The kernel joins two mappings only if both are watched or neither is. And once a new mapping has been
// touched, it never joins its neighbour. So one that the program makes beside watched memory is watched too,
// before the program gets it. Otherwise mremap would fail across the two, and a growing heap would become
// thousands of mappings.
#pragma once

#include "notify/in_flight.hpp"
#include "notify/mappings.hpp"
#include "notify/range_set.hpp"
#include "notify/userfaultfd.hpp"

namespace pindown::detail {

// It needs the dispatcher's lock. Freshness never rests on this record: where a raw call or a lack of memory
// makes it wrong, a later call only waits for the reader.
class WatchedMappings {
 public:
  explicit WatchedMappings(const Userfaultfd& userfaultfd) : userfaultfd_(userfaultfd) {}

  // Returns the kernel's result.
  long watch(Range range) noexcept;
  // For a file's mapping that is not known to be joinable. Its watch ends only with the mapping or with
  // the userfaultfd. Ending it by request can crash Linux 6.12, where the mapping lies above a like one and
  // its file system cannot join the two.
  long watch_for_good(Range range) noexcept;
  void unwatch(Range range) noexcept;
  // Watches the anonymous mappings in the range, and on either side of it, that touch watched memory.
  void join(Range range, Mappings& mappings, const InFlight& in_flight) noexcept;
  // Before the program maps the range.
  void prepare_gap(Range gap, Mappings& mappings, const InFlight& in_flight) noexcept;
  void note(const Change& change) noexcept;

  // The range, and the watched memory that goes on from either end of it.
  [[nodiscard]] Range around(Range range) const noexcept {
    ranges_.for_each_overlap(range, [&](Range piece) { range = range.hull(piece); });
    return range;
  }
  [[nodiscard]] bool overlap(Range range) const noexcept { return ranges_.overlaps(range); }

  [[nodiscard]] bool overlap_for_good(Range range) const noexcept { return for_good_.overlaps(range); }

 private:
  Range watch_mapping(Range likely, Mappings& mappings, const InFlight& in_flight) noexcept;

  const Userfaultfd& userfaultfd_;
  Arena arena_;
  Pool<RangeSet::Piece> pieces_{arena_};
  RangeSet ranges_{pieces_};
  RangeSet for_good_{pieces_};  // never among `ranges_`
  bool any_for_good_gone_ = false;
};

}  // namespace pindown::detail
