#include "notify/range_set.hpp"

namespace pindown::detail {

bool RangeSet::add(Range range) noexcept {
  if (range.empty()) return true;
  const auto first = pieces_.lower_bound(range.begin);
  if (first == pieces_.end() || first->range.begin > range.end) {
    Piece* piece = pool_.take();
    if (piece == nullptr) return false;
    piece->range = range;
    pieces_.insert_before(first, *piece);
    return true;
  }
  for (auto next = std::next(first); next != pieces_.end() && next->range.begin <= range.end;) {
    range = range.hull(next->range);
    next = pieces_.erase_and_dispose(next, [this](Piece* piece) { pool_.give(piece); });
  }
  first->range = first->range.hull(range);
  return true;
}

bool RangeSet::erase(Range range) noexcept {
  auto at = pieces_.upper_bound(range.begin);
  while (!range.empty() && at != pieces_.end() && at->range.begin < range.end) {
    const Range below{at->range.begin, range.begin};
    const Range above{range.end, at->range.end};
    if (!below.empty() && !above.empty()) {
      Piece* lower = pool_.take();
      if (lower == nullptr) return false;
      lower->range = below;
      at->range = above;
      pieces_.insert_before(at, *lower);
    } else if (!above.empty()) {
      at->range = above;
    } else if (!below.empty()) {
      (at++)->range = below;
    } else {
      at = pieces_.erase_and_dispose(at, [this](Piece* piece) { pool_.give(piece); });
    }
  }
  return true;
}

Range RangeSet::erase_at_least(Range range) noexcept {
  while (!erase(range)) range = first_overlap(range);
  return range;
}

void RangeSet::clear() noexcept {
  pieces_.clear_and_dispose([this](Piece* piece) { pool_.give(piece); });
}

Range RangeSet::first_overlap(Range range) const noexcept {
  if (range.empty()) return {};
  const auto at = pieces_.upper_bound(range.begin);
  return at != pieces_.end() && at->range.begin < range.end ? at->range : Range{};
}

uintptr_t RangeSet::first_gap(Range range) const noexcept {
  uintptr_t reached = range.begin;
  for (auto at = pieces_.upper_bound(reached);
       reached < range.end && at != pieces_.end() && at->range.begin <= reached; ++at) {
    reached = at->range.end;
  }
  return std::min(reached, range.end);
}

}  // namespace pindown::detail
