// A word that one thread writes at a time, while others may read it with no lock and no ordering.
#pragma once

#include <atomic>

namespace pindown::detail {

template <typename T>
class Relaxed {
 public:
  operator T() const noexcept { return value_.load(std::memory_order_relaxed); }
  Relaxed& operator=(T value) noexcept {
    value_.store(value, std::memory_order_relaxed);
    return *this;
  }

 private:
  std::atomic<T> value_{};
};

}  // namespace pindown::detail
