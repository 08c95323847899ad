// The counter that tells one subscriber to drain its event queue. Moving it takes no lock.
#pragma once

#include <atomic>

#include "base/system.hpp"

namespace pindown::detail {

// Alone in its pair of cache lines, since every hit reads the count. Valid as zeroed memory.
struct alignas(128) ChangeCounter {
  std::atomic<uint64_t> count;
  std::atomic<bool> in_use;
  std::atomic<bool> signalled;    // spares a write to an eventfd that is readable already
  std::atomic<int> eventfd;       // plus one, so that zeroed memory has none
  std::atomic<uint64_t*> mirror;  // the subscriber's own copy of the count

  void increment() noexcept {
    ++count;
    if (uint64_t* word = mirror.load()) __atomic_add_fetch(word, 1, __ATOMIC_SEQ_CST);
    if (const int fd = eventfd.load() - 1; fd >= 0 && !signalled.exchange(true)) {
      const uint64_t one = 1;
      raw_syscall(SYS_write, fd, &one, sizeof(one));
    }
  }

  // Call before draining the queue, so that a later increment makes the eventfd readable again.
  void clear_eventfd() noexcept {
    if (const int fd = eventfd.load() - 1; fd >= 0) {
      uint64_t increments = 0;
      raw_syscall(SYS_read, fd, &increments, sizeof(increments));
      signalled = false;
    }
  }
};

}  // namespace pindown::detail
