// What receives changes from a subscription: a cache, or a pindown_monitor.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

class Subscriber {
 public:
  virtual void on_change(Range range) noexcept = 0;
  // Hits in exposed memory must probe from now on.
  virtual void on_exposure() noexcept {}
  // Whether any watch that the subscriber has begun, and not ended, overlaps the range.
  [[nodiscard]] virtual bool needs(Range range) const noexcept = 0;

 protected:
  ~Subscriber() = default;
};

}  // namespace pindown::detail
