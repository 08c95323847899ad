// Maps the pages of a shared or file mapping once more.
#pragma once

#include "notify/maps/mappings.hpp"

namespace pindown::detail {

struct SecondMapping {
  Range whole;  // empty if there is no way to make one
  Range part;   // where it has the pages that were asked for
};

// It is far from the program's mappings. The program's locks on files stay as they are.
SecondMapping map_again(const Mapping& mapping, Range part) noexcept;

}  // namespace pindown::detail
