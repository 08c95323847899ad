// Disjoint ranges in order. Safe beneath malloc.
#pragma once

#include <boost/intrusive/set.hpp>

#include "base/arena.hpp"
#include "base/range.hpp"

namespace pindown::detail {

// A change that returns false has found no memory, and has left the set as it was.
class RangeSet {
 public:
  struct Piece : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    Range range;
    Piece* next_free = nullptr;
  };

  explicit RangeSet(Pool<Piece>& pool) : pool_(pool) {}
  RangeSet(const RangeSet&) = delete;
  RangeSet& operator=(const RangeSet&) = delete;
  ~RangeSet() { clear(); }

  // Joins the range with the pieces that it overlaps or touches.
  bool add(Range range) noexcept;
  bool erase(Range range) noexcept;
  // Never fails: with no memory to split a piece, it erases all of that piece. Returns what it erased.
  Range erase_at_least(Range range) noexcept;
  void clear() noexcept;

  [[nodiscard]] bool empty() const noexcept { return pieces_.empty(); }
  [[nodiscard]] size_t size() const noexcept { return pieces_.size(); }
  // The whole of the lowest piece that overlaps the range, or an empty range.
  [[nodiscard]] Range first_overlap(Range range) const noexcept;
  [[nodiscard]] bool overlaps(Range range) const noexcept { return !first_overlap(range).empty(); }
  // The lowest address in the range that the set lacks, or the range's end.
  [[nodiscard]] uintptr_t first_gap(Range range) const noexcept;
  [[nodiscard]] bool contains(Range range) const noexcept { return first_gap(range) == range.end; }

  // The visitor may change the set.
  template <typename Visit>
  void for_each_overlap(Range range, Visit visit) const {
    for (Range piece; !(piece = first_overlap(range)).empty(); range.begin = piece.end) visit(piece);
  }

 private:
  struct End {
    using type = uintptr_t;
    type operator()(const Piece& piece) const { return piece.range.end; }
  };

  Pool<Piece>& pool_;
  boost::intrusive::set<Piece, boost::intrusive::key_of_value<End>> pieces_;
};

}  // namespace pindown::detail
