// Paces a wait for another thread: it spins, then yields, then sleeps, which lets a thread of lower
// real-time priority run. It calls nothing in libc.
#pragma once

#include <chrono>
#include <ctime>

#include "base/system.hpp"

namespace pindown::detail {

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
  static void sleep(std::chrono::nanoseconds time = kSleep) noexcept {
    const timespec interval{0, time.count()};
    raw_syscall(SYS_nanosleep, &interval, nullptr);
  }
  // Whether the pauses so far have asked for more sleep than this. They take about twice as long.
  [[nodiscard]] bool slept(std::chrono::milliseconds time) const { return rounds_ > kYields + time / kSleep; }

 private:
  static constexpr unsigned kSpins = 100;
  static constexpr unsigned kYields = kSpins + 50;
  static constexpr std::chrono::microseconds kSleep{50};
  unsigned rounds_ = 0;
};

}  // namespace pindown::detail
