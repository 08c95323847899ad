// What receives changes: a cache, or a pindown_monitor.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

class Subscriber {
 public:
  virtual void on_change(Range range) noexcept = 0;

 protected:
  ~Subscriber() = default;
};

}  // namespace pindown::detail
