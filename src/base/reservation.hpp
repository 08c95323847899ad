// Addresses set aside for arrays that grow and never move. They cost no memory until they are opened, but
// they do count against ulimit -v, and after mlockall against ulimit -l.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

class Reservation {
 public:
  // Both sizes are multiples of the page size. If the process's limits do not allow `wanted` bytes, it takes
  // a smaller multiple of `least`, or throws.
  Reservation(size_t wanted, size_t least);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  [[nodiscard]] Range range() const { return range_; }
  // Makes these pages zeroed memory, if the range has them. Safe beneath malloc.
  [[nodiscard]] bool open(size_t offset, size_t bytes) const noexcept;

 private:
  Range range_;
};

}  // namespace pindown::detail
