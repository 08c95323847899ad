#include "notify/range_set.hpp"

namespace pindown::detail {

RangeSet::~RangeSet() {
  pieces_.clear_and_dispose([this](Piece* piece) { pool_.give(piece); });
}

bool RangeSet::insert(Range range) noexcept {
  Piece* piece = pool_.take();
  if (piece == nullptr) return false;
  erase(range);
  piece->range = range;
  pieces_.insert(*piece);
  return true;
}

bool RangeSet::erase(Range range) noexcept {
  bool found = false;
  auto at = pieces_.upper_bound(range.begin);
  while (at != pieces_.end() && at->range.begin < range.end) {
    found = true;
    const Range below{at->range.begin, range.begin};
    const Range above{range.end, at->range.end};
    if (!above.empty()) {
      at->range = above;
      if (!below.empty()) insert(below);
    } else if (!below.empty()) {
      (at++)->range = below;
    } else {
      at = pieces_.erase_and_dispose(at, [this](Piece* piece) { pool_.give(piece); });
    }
  }
  return found;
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
