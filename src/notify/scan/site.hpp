// A system call instruction that needs a hook, and the places where one could go.
#pragma once

#include <array>
#include <cstdint>

#include "base/range.hpp"

namespace pindown::detail {

struct Site {
  static constexpr size_t kReach = 144;      // no place is further from the site
  static constexpr size_t kLongestRun = 40;  // a stub has room for no more

  // An instruction, or a stretch of filler.
  struct Place {
    int16_t offset = 0;  // from the site
    uint8_t length = 0;  // 0 for no place
  };
  [[nodiscard]] Range range_of(Place place) const {
    return {address + place.offset, address + place.offset + place.length};
  }
  // What the file has at an address.
  [[nodiscard]] const uint8_t* original(uintptr_t at) const { return &bytes[at - address + kReach]; }

  uintptr_t address = 0;
  // The site itself, and then the instructions that lead to it, from the nearest. There is no other way from
  // one of them to the next, and each could run at another address.
  std::array<Place, 10> run{};
  // Bytes that never run.
  std::array<Place, 4> filler{};
  // Long instructions that could run at another address.
  std::array<Place, 6> neighbours{};
  std::array<uint8_t, 2 * kReach> bytes{};
};

}  // namespace pindown::detail
