// Every subscriber's counter, in a table that an event source can walk without a lock.
#pragma once

#include <array>

#include "base/spin_lock.hpp"
#include "notify/change_counter.hpp"

namespace pindown::detail {

// Valid as zeroed memory. Only increment_all is thread-safe.
class CounterTable {
 public:
  static constexpr size_t kCapacity = 4096;

  // Null if all are in use. The count is never 0, which stands for a forked child.
  ChangeCounter* allocate(uint64_t* mirror) noexcept {
    for (size_t i = 0; i < kCapacity; ++i) {
      ChangeCounter& counter = counters_[i];
      if (counter.in_use) continue;
      ++counter.count;
      counter.mirror = mirror;
      counter.in_use = true;
      if (i >= used_) used_ = i + 1;
      return &counter;
    }
    return nullptr;
  }

  // Afterwards nothing touches the counter's mirror or its eventfd.
  void free(ChangeCounter& counter) noexcept {
    counter.mirror = nullptr;
    counter.eventfd = 0;
    for (Backoff backoff; walkers_ != 0;) backoff.pause();
    counter.signalled = false;
    counter.in_use = false;
  }

  void increment_all() noexcept {
    ++walkers_;
    for (size_t i = 0, used = used_; i < used; ++i) {
      if (counters_[i].in_use) counters_[i].increment();
    }
    --walkers_;
  }

 private:
  std::atomic<size_t> used_;
  std::atomic<unsigned> walkers_;  // threads in increment_all
  std::array<ChangeCounter, kCapacity> counters_;
};

}  // namespace pindown::detail
