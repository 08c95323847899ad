// How subscribers are told to look at their lists. Ringing takes no lock.
#pragma once

#include <array>
#include <atomic>

#include "base/spin_lock.hpp"

namespace pindown::detail {

// Alone in its pair of cache lines, since every hit reads the count.
struct alignas(128) Bell {
  std::atomic<uint64_t> count;
  std::atomic<bool> in_use;
  std::atomic<bool> signalled;    // spares a write to an eventfd that is readable already
  std::atomic<int> eventfd;       // plus one, so that zeroed memory has none
  std::atomic<uint64_t*> mirror;  // the subscriber's own copy of the count

  void ring() noexcept {
    ++count;
    if (uint64_t* word = mirror.load()) __atomic_add_fetch(word, 1, __ATOMIC_SEQ_CST);
    if (const int fd = eventfd.load() - 1; fd >= 0 && !signalled.exchange(true)) {
      const uint64_t one = 1;
      raw_syscall(SYS_write, fd, &one, sizeof(one));
    }
  }

  // Call before looking at the list, so that a later ring is heard.
  void quiet() noexcept {
    if (const int fd = eventfd.load() - 1; fd >= 0) {
      uint64_t rings = 0;
      raw_syscall(SYS_read, fd, &rings, sizeof(rings));
      signalled = false;
    }
  }
};

// Valid as zeroed memory.
class Bells {
 public:
  static constexpr size_t kMost = 4096;

  // Null if all are in use. Callers take turns.
  Bell* take(uint64_t* mirror) noexcept {
    for (size_t i = 0; i < kMost; ++i) {
      Bell& bell = bells_[i];
      if (bell.in_use) continue;
      ++bell.count;
      bell.mirror = mirror;
      bell.in_use = true;
      if (i >= used_) used_ = i + 1;
      return &bell;
    }
    return nullptr;
  }

  // Afterwards nothing touches the bell's mirror or its eventfd.
  void give(Bell& bell) noexcept {
    bell.mirror = nullptr;
    bell.eventfd = 0;
    for (Backoff backoff; ringers_ != 0;) backoff.pause();
    bell.signalled = false;
    bell.in_use = false;
  }

  void ring_all() noexcept {
    ++ringers_;
    for (size_t i = 0, used = used_; i < used; ++i) {
      if (bells_[i].in_use) bells_[i].ring();
    }
    --ringers_;
  }

 private:
  std::atomic<size_t> used_;
  std::atomic<unsigned> ringers_;
  std::array<Bell, kMost> bells_;
};

}  // namespace pindown::detail
