// A set of ranges that have changed. It is exact however many there are, while there is memory. After that,
// further changes widen one last range: precision is lost, and no change is.
#pragma once

#include <span>
#include <utility>

#include "notify/range_set.hpp"

namespace pindown::detail {

class ChangedRanges {
 public:
  explicit ChangedRanges(Pool<RangeSet::Piece>& pool) : exact_(pool) {}

  void add(Range range) noexcept {
    if (!exact_.add(range)) overflow_ = overflow_.hull(range);
  }
  // What has had to be widened stays.
  void erase(Range range) noexcept { exact_.erase(range); }
  [[nodiscard]] bool overlaps(Range range) const noexcept {
    return exact_.overlaps(range) || overflow_.overlaps(range);
  }

  // Moves the lowest ranges that end above `cursor` into the buffer, advances the cursor past them, and
  // returns how many there were. The cursor lets a caller finish while changes keep coming.
  size_t take(uintptr_t& cursor, std::span<Range> buffer) noexcept {
    size_t filled = 0;
    if (cursor == 0 && !overflow_.empty()) buffer[filled++] = std::exchange(overflow_, {});
    for (Range next;
         filled < buffer.size() && !(next = exact_.first_overlap({cursor, UINTPTR_MAX})).empty();) {
      exact_.erase(next);
      buffer[filled++] = next;
      cursor = next.end;
    }
    return filled;
  }
  void clear() noexcept {
    exact_.clear();
    overflow_ = {};
  }

 private:
  RangeSet exact_;
  Range overflow_;
};

}  // namespace pindown::detail
