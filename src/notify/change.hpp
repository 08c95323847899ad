// What the event sources report.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

enum class Effect : uint8_t {
  discard,  // the pages go, and the mapping stays
  unmap,    // the mapping goes too, and any watch with it
  arrive,   // a mapping has moved here, and brought the kernel's watch along
  unknown,  // any of these may have happened, anywhere in the range
};

struct Change {
  Range range;
  Effect effect = Effect::unmap;
  bool raw = false;  // no hook announced it
};

}  // namespace pindown::detail
