// The counter that tells one subscriber to drain its event queue. Moving it takes no lock.
#pragma once

#include <atomic>

#include "base/descriptor.hpp"

namespace pindown::detail {

// Alone in its pair of cache lines, since every hit reads the count. Valid as zeroed memory.
struct alignas(128) ChangeCounter {
  std::atomic<uint64_t> count;
  std::atomic<bool> in_use;
  std::atomic<bool> signalled;  // spares a write to an eventfd whose last one the subscriber has yet to clear
  std::atomic<const Descriptor*> eventfd;
  std::atomic<uint64_t*> mirror;  // the subscriber's own copy of the count

  // The reader cannot reach the eventfd, so its write fails. It has an eventfd of its own for that.
  void increment() noexcept {
    ++count;
    if (uint64_t* word = mirror.load()) __atomic_add_fetch(word, 1, __ATOMIC_SEQ_CST);
    const Descriptor* file = eventfd.load();
    if (file != nullptr && !signalled.exchange(true) && !file->notify()) signalled = false;
  }
};

}  // namespace pindown::detail
