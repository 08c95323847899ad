// An object of which each process has its own. A forked child abandons its parent's, however the child was
// made, as threads that it lacks may have been using that.
#pragma once

#include <atomic>
#include <memory>

#include "base/system.hpp"

namespace pindown::detail {

// Made at the first call. Never destroyed. Throws.
template <typename T>
T& per_process() {
  static auto& current = *static_cast<std::atomic<T*>*>(map_pages_wiped_on_fork(sizeof(void*)));
  T* existing = current;
  if (existing != nullptr) return *existing;
  auto made = std::make_unique<T>();
  if (!current.compare_exchange_strong(existing, made.get())) return *existing;
  [[gnu::used]] static T* for_leak_checkers;  // they do not look in that page
  return *(for_leak_checkers = made.release());
}

}  // namespace pindown::detail
