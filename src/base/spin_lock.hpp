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
  // Gives up before the holder could have lost its processor.
  bool try_lock_briefly() noexcept {
    constexpr int kTries = 2000;
    for (int tries = 0; tries < kTries; ++tries) {
      if (try_lock()) return true;
    }
    return false;
  }
  // Gives up on a holder that has been stopped. That is the calling thread itself, or one that keeps the lock
  // for longer than this, as a debugger or a garbage collector may make it. Nobody waits for it twice.
  bool try_lock_for(std::chrono::milliseconds patience) noexcept {
    for (Backoff backoff; !try_lock(); backoff.pause()) {
      if (backoff.slept(patience)) holder_is_stuck_ = true;
      if (holder_is_stuck_ || holder_.load(std::memory_order_relaxed) == pthread_self()) return false;
    }
    return true;
  }
  void unlock() noexcept {
    holder_is_stuck_.store(false, std::memory_order_relaxed);
    holder_.store(0, std::memory_order_release);
  }

 private:
  std::atomic<pthread_t> holder_{0};
  std::atomic<bool> holder_is_stuck_{false};
};

}  // namespace pindown::detail
