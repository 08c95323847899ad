// Which parts of the address space have been registered, roughly and with no lock. A wrong answer only parks
// a block that was not worth it, or frees one that was.
#pragma once

#include <array>

#include "base/range.hpp"
#include "base/relaxed.hpp"

namespace pindown::detail {

class RegisteredMarks {
 public:
  void add(Range registered) noexcept { at((registered.begin + registered.size() / 2) >> kUnitBits) = true; }

  // Returns whether the block had a mark.
  bool remove(Range block) noexcept {
    bool found = false;
    const uintptr_t first = block.begin >> kUnitBits;
    const uintptr_t last = std::min((block.end - 1) >> kUnitBits, first + kUnits);
    for (uintptr_t unit = first; unit <= last; ++unit) {
      if (!at(unit)) continue;
      found = true;
      // Those at the ends may be a neighbour's.
      if (unit != first && unit != last) at(unit) = false;
    }
    return found;
  }

 private:
  static constexpr int kUnitBits = 15;
  static constexpr size_t kUnits = size_t{1} << 16;

  Relaxed<bool>& at(uintptr_t unit) noexcept { return marks_[unit % kUnits]; }

  std::array<Relaxed<bool>, kUnits> marks_;
};

inline constinit RegisteredMarks registered_marks;

}  // namespace pindown::detail
