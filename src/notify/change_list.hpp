// One subscriber's changed ranges, in bounded memory.
#pragma once

#include <array>

#include "base/range.hpp"

namespace pindown::detail {

// Once it is full, further changes widen one last range: precision is lost, and no change is.
class ChangeList {
 public:
  static constexpr size_t kCapacity = 1024;

  void push(Range range) noexcept {
    if (size_ > 0 && ranges_[size_ - 1].contains(range)) return;
    if (size_ == kCapacity) {
      ranges_.back() = ranges_.back().hull(range);
    } else {
      ranges_[size_++] = range;
    }
  }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  Range pop() noexcept { return ranges_[--size_]; }

 private:
  std::array<Range, kCapacity> ranges_;
  size_t size_ = 0;
};

}  // namespace pindown::detail
