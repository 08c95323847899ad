// Addresses set aside for arrays that grow and never move. They cost no memory until they are opened.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

class Reservation {
 public:
  // Arrays open this much at a time. It is a multiple of every page size.
  static constexpr size_t kStep = size_t{64} << 10;

  explicit Reservation(size_t bytes);  // throws
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  [[nodiscard]] Range range() const { return range_; }
  // Makes the step at this offset zeroed memory. Safe beneath malloc.
  [[nodiscard]] bool open_step(size_t offset) const noexcept;

 private:
  Range range_;
};

}  // namespace pindown::detail
