// One call by which a stack's own cache registers or deregisters, for the statistics.
#pragma once

#include <chrono>

#include "base/range.hpp"
#include "plugin/entries.h"

namespace pindown::job {

// Make it just before the call.
class PINDOWN_EXPORT ForeignCall {
 public:
  void has_registered(detail::Range pages) const noexcept;
  void has_deregistered(detail::Range pages) const noexcept;

 private:
  [[nodiscard]] uint64_t nanoseconds() const noexcept;

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace pindown::job
