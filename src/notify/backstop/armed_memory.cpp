#include "notify/backstop/armed_memory.hpp"

namespace pindown::detail {

// Arming can raise the number of mappings. It stops at half of the limit, which leaves the rest to the
// program.
bool ArmedMemory::has_room(Mappings& mappings) noexcept {
  constexpr size_t kLeastBetweenCounts = 1024;
  if (--arms_before_recount_ == 0) {
    size_t count = 0;
    mappings.for_each([&](const Mapping&) { return ++count != 0; });
    const size_t most = max_map_count() / 2;
    const size_t room = most - std::min(count, most);
    crowded_ = room == 0;
    arms_before_recount_ = std::max(room / 2, kLeastBetweenCounts);
  }
  return !crowded_;
}

const Refusal* ArmedMemory::arm(Range wanted) noexcept {
  if (anonymous_.contains(wanted) || files_.contains(wanted)) return nullptr;
  Mappings mappings;
  const std::optional<Mapping> mapping = mappings.covering(wanted);
  if (!mapping) return &kUnmapped;
  // To disarm any other file's mapping can crash Linux 6.12.
  if (mapping->backing != Backing::anonymous && !mapping->in_memory) return &kWrongKind;
  return arm_mapping(mappings, *mapping, wanted.intersection(mapping->range));
}

const Refusal* ArmedMemory::arm_mapping(Mappings& mappings, const Mapping& mapping, Range wanted) noexcept {
  if (!has_room(mappings)) return &kTooManyWatches;
  // Armed pages of a file are faulted in one by one, so few are armed. The parts of such a mapping join
  // again.
  constexpr uintptr_t kUnit = uintptr_t{2} << 20;
  const bool anonymous = mapping.backing == Backing::anonymous;
  Range range = mapping.range;
  if (!anonymous) range = range.intersection({wanted.begin & -kUnit, (wanted.end + kUnit - 1) & -kUnit});
  long result = userfaultfd_.arm(range);
  if (result == -EINVAL && range != mapping.range) result = userfaultfd_.arm(range = mapping.range);
  if (result == -EINVAL || result == -EPERM) return &kWrongKind;
  if (result == -EBADF) return &kMonitorLost;
  if (result != 0) return result == -EBUSY ? &kUnwatchable : &kNoMemory;

  // Beyond the caller's own pages, a part may have been unmapped just before.
  const std::optional<Mapping> now = mappings.covering(wanted);
  if (!now || (now->backing == Backing::anonymous) != anonymous || !now->range.contains(wanted))
    return &kChanging;
  (anonymous ? anonymous_ : files_).add(range.intersection(now->range));
  return nullptr;
}

void ArmedMemory::disarm(Range range) noexcept {
  for (RangeSet* armed : {&anonymous_, &files_}) {
    armed->for_each_overlap(range, [&](Range piece) { userfaultfd_.disarm(piece.intersection(range)); });
    armed->erase_at_least(range);
  }
}

// Mappings of different protection count too, as a later mprotect may make them alike.
void ArmedMemory::join(Range range) noexcept {
  const size_t page = page_size();
  Mappings mappings;
  const auto arm_at = [&](uintptr_t address) {
    const Range likely = address == range.begin ? range : pages_of(address, 1);
    const Mapping mapping{mappings.anonymous_mapping(likely), Backing::anonymous, {}, {}};
    if (mapping.range.empty() || arm_mapping(mappings, mapping, pages_of(address, 1)) != nullptr)
      return Range();
    return anonymous_.first_overlap(pages_of(address, 1));
  };
  const Range with_sides{range.begin - std::min(range.begin, page), range.end + page};
  for (Range left = with_sides, piece; !(piece = anonymous_.first_overlap(left)).empty();
       left.begin = piece.end) {
    for (Range below = piece; !below.empty() && below.begin >= std::max(left.begin + page, range.begin);)
      below = arm_at(below.begin - page);
    for (Range above; piece.end <= range.end && !(above = arm_at(piece.end)).empty();) piece = above;
  }
}

void ArmedMemory::note_unmap(Range range) noexcept {
  anonymous_.erase_at_least(range);
  files_.erase_at_least(range);
}

// A mapping that moves stays armed.
void ArmedMemory::note_move(Range from, uintptr_t to) noexcept {
  RangeSet* armed = anonymous_.contains(from) ? &anonymous_ : files_.contains(from) ? &files_ : nullptr;
  note_unmap(from);
  note_unmap(pages_of(to, from.size()));
  if (armed != nullptr) armed->add(pages_of(to, from.size()));
}

}  // namespace pindown::detail
