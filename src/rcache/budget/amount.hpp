// The two things that a budget counts.
#pragma once

#include <cstdint>

namespace pindown::detail {

inline uint64_t saturating_minus(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

struct Amount {
  uint64_t bytes = 0;
  uint64_t regions = 0;

  [[nodiscard]] bool covers(Amount other) const { return bytes >= other.bytes && regions >= other.regions; }
  Amount operator+(Amount other) const { return {bytes + other.bytes, regions + other.regions}; }
  // Stops at zero.
  Amount operator-(Amount other) const {
    return {saturating_minus(bytes, other.bytes), saturating_minus(regions, other.regions)};
  }
  Amount& operator+=(Amount other) { return *this = *this + other; }
  Amount& operator-=(Amount other) { return *this = *this - other; }
  bool operator==(const Amount&) const = default;
};

}  // namespace pindown::detail
