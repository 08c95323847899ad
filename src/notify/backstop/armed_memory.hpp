// The memory that our userfaultfd has.
//
// The kernel joins two mappings only if both are armed or neither is, and once a new mapping has been touched
// it never joins its neighbour. So an anonymous mapping is armed whole, and so is one that the program makes
// beside it. Otherwise a growing heap would become thousands of mappings.
#pragma once

#include "notify/backstop/userfaultfd.hpp"
#include "notify/change.hpp"
#include "notify/maps/mappings.hpp"
#include "notify/range_set.hpp"
#include "notify/refusal.hpp"

namespace pindown::detail {

// Not thread-safe. Safe beneath malloc. What it lists is armed, or has an event on its way. Where it lacks
// something that is armed, a later call only waits for the reader.
class ArmedMemory {
 public:
  explicit ArmedMemory(const Userfaultfd& userfaultfd) : userfaultfd_(userfaultfd) {}

  // Arms at least the part of the range that lies in its first mapping. Null on success.
  const Refusal* arm(Range wanted) noexcept;
  void disarm(Range range) noexcept;
  // Arms the anonymous mappings in the range, and on either side of it, that touch armed ones.
  void join(Range range) noexcept;
  void note_unmap(Range range) noexcept;
  void note_move(Range from, uintptr_t to) noexcept;

  [[nodiscard]] bool is_anonymous(Range range) const noexcept { return anonymous_.contains(range); }

 private:
  const Refusal* arm_mapping(Mappings& mappings, const Mapping& mapping, Range wanted) noexcept;
  bool has_room(Mappings& mappings) noexcept;

  const Userfaultfd& userfaultfd_;
  Arena arena_;
  Pool<RangeSet::Piece> pieces_{arena_};
  RangeSet anonymous_{pieces_};
  RangeSet files_{pieces_};
  size_t arms_before_recount_ = 1024;
  bool crowded_ = false;
};

}  // namespace pindown::detail
