// Every subscriber's counter, in a table that an event source can walk without a lock.
#pragma once

#include <array>

#include "base/backoff.hpp"
#include "notify/change_counter.hpp"

namespace pindown::detail {

// A forked child finds every counter zeroed. Valid as zeroed memory. Only increment_all is thread-safe.
class CounterTable {
 public:
  static constexpr size_t kCapacity = 4096;

  // Null if all are in use, or there is no memory. The count is never 0, which stands for a forked child.
  ChangeCounter* allocate(uint64_t* mirror) noexcept {
    size_t index = 0;
    while (index < used_ && at(index).in_use) ++index;
    if (index == kCapacity) return nullptr;
    Block*& block = blocks_[index / kPerBlock];
    if (block == nullptr) block = static_cast<Block*>(try_map_pages_wiped_on_fork(sizeof(Block)));
    if (block == nullptr) return nullptr;
    ChangeCounter& counter = at(index);
    ++counter.count;
    counter.mirror = mirror;
    counter.in_use = true;
    if (index == used_) ++used_;  // publishes the block to increment_all
    return &counter;
  }
  [[nodiscard]] bool full() const noexcept { return used_ == kCapacity; }

  // Afterwards nothing touches the counter's mirror or its eventfd.
  void free(ChangeCounter& counter) noexcept {
    counter.mirror = nullptr;
    counter.eventfd = nullptr;
    for (Backoff backoff; walkers_ != 0;) backoff.pause();
    counter.signalled = false;
    counter.in_use = false;
  }

  void increment_all() noexcept {
    ++walkers_;
    for (size_t i = 0, used = used_; i < used; ++i) {
      if (at(i).in_use) at(i).increment();
    }
    --walkers_;
  }

 private:
  static constexpr size_t kPerBlock = 128;
  using Block = std::array<ChangeCounter, kPerBlock>;

  [[nodiscard]] ChangeCounter& at(size_t index) const {
    return (*blocks_[index / kPerBlock])[index % kPerBlock];
  }

  std::atomic<size_t> used_;
  std::atomic<unsigned> walkers_;  // threads in increment_all
  std::array<Block*, kCapacity / kPerBlock> blocks_;
};

}  // namespace pindown::detail
