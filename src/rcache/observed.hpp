// The process's pindown_observer. With none, nothing is timed or tallied.
#pragma once

#include <atomic>
#include <chrono>

#include "rcache/observer.h"

namespace pindown::detail {

inline constinit std::atomic<const pindown_observer*> process_observer;

// Makes the call, and then hands the observer and the nanoseconds to `tell`.
template <typename Call, typename Tell>
void observed(Call call, Tell tell) {
  const pindown_observer* const observer = process_observer.load(std::memory_order_acquire);
  const auto start =
      observer != nullptr ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
  call();
  if (observer != nullptr)
    tell(*observer, std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count());
}

}  // namespace pindown::detail
