// A lock that a hook can take at any point in a thread's life.
#pragma once

#include <pthread.h>

#include <atomic>

#include "base/backoff.hpp"

namespace pindown::detail {

class SpinLock {
 public:
  // The acquire pairs with the release in unlock.
  bool try_lock() noexcept {
    pthread_t nobody = 0;
    return holder_.load(std::memory_order_relaxed) == 0 &&
           holder_.compare_exchange_strong(nobody, pthread_self(), std::memory_order_acquire);
  }
  void lock() noexcept {
    for (Backoff backoff; !try_lock();) backoff.pause();
  }
  // Gives up on a holder that a signal has interrupted. That is the calling thread itself, or one that keeps
  // the lock for a tenth of a second, as a garbage collector may make it. Nobody waits for it twice.
  bool try_lock_patiently() noexcept {
    for (Backoff backoff; !try_lock(); backoff.pause()) {
      if (backoff.slept(std::chrono::milliseconds(50))) holder_is_stuck_ = true;
      if (holder_is_stuck_ || holder_.load(std::memory_order_relaxed) == pthread_self()) return false;
    }
    return true;
  }
  [[nodiscard]] bool is_locked() const noexcept { return holder_.load(std::memory_order_relaxed) != 0; }
  void unlock() noexcept {
    holder_is_stuck_.store(false, std::memory_order_relaxed);
    holder_.store(0, std::memory_order_release);
  }

 private:
  std::atomic<pthread_t> holder_{0};
  std::atomic<bool> holder_is_stuck_{false};
};

}  // namespace pindown::detail
