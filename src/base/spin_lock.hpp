// A lock that calls nothing in libc, so that a hook can take it at any point in a thread's life.
#pragma once

#include <atomic>
#include <chrono>
#include <ctime>

#include "base/system.hpp"

namespace pindown::detail {

// Paces a wait for another thread: spins, then yields, then sleeps, which lets a thread of lower
// real-time priority run.
class Backoff {
 public:
  void pause() noexcept {
    ++rounds_;
    if (rounds_ < kSpins) return;
    if (rounds_ < kYields) {
      raw_syscall(SYS_sched_yield);
      return;
    }
    sleep();
  }
  // For less than a second. Unlike libc's calls, this is no cancellation point.
  static void sleep(std::chrono::nanoseconds time = std::chrono::microseconds(50)) noexcept {
    const timespec interval{0, time.count()};
    raw_syscall(SYS_nanosleep, &interval, nullptr);
  }
  // True after a few milliseconds.
  [[nodiscard]] bool long_wait() const { return rounds_ > kYields + 40; }

 private:
  static constexpr unsigned kSpins = 100;
  static constexpr unsigned kYields = kSpins + 50;
  unsigned rounds_ = 0;
};

class SpinLock {
 public:
  // The acquire pairs with the release in unlock.
  bool try_lock() noexcept {
    return !held_.load(std::memory_order_relaxed) && !held_.exchange(true, std::memory_order_acquire);
  }
  void lock() noexcept {
    for (Backoff backoff; !try_lock();) backoff.pause();
  }
  // Gives up in the end, because the holder may be the very thread that a signal interrupted.
  bool try_lock_patiently() noexcept {
    for (Backoff backoff; !try_lock(); backoff.pause()) {
      if (backoff.long_wait()) return false;
    }
    return true;
  }
  void unlock() noexcept { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

}  // namespace pindown::detail
