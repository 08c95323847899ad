// What the sources of notifications report.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

enum class Effect : uint8_t {
  discard,  // the pages go, and the mapping stays
  unmap,    // the mapping goes too, and any watch with it
};

struct Change {
  Range range;
  Effect effect = Effect::unmap;
};

}  // namespace pindown::detail
