// The cache's one lock. It is never held around the backend or malloc.
//
// A function that may drop it for a while takes the lock as a parameter and has a name that ends in
// `_unlocking`. Other threads may have changed anything by the time that it returns.
#pragma once

#include <mutex>

#include "base/backoff.hpp"

namespace pindown::detail {

using CacheLock = std::unique_lock<std::mutex>;

// Drops the lock for as long as it lives.
class Unlocked {
 public:
  explicit Unlocked(CacheLock& lock) : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  CacheLock& lock_;
};

// Waits while other threads are in the backend. Returns whether it had to. The pauses grow with the wait, up
// to a millisecond.
template <typename Busy>
bool await_unlocking(CacheLock& lock, Busy is_busy,
                     std::chrono::nanoseconds patience = std::chrono::nanoseconds::max()) noexcept {
  using namespace std::chrono;
  nanoseconds waited{};
  while (waited < patience && is_busy()) {
    const Unlocked unlocked(lock);
    const nanoseconds pause = std::clamp<nanoseconds>(waited / 8, microseconds(10), milliseconds(1));
    Backoff::sleep(pause);
    waited += pause;
  }
  return waited != nanoseconds();
}

// For another thread's pin of the same memory. Its backend may be waiting for the caller.
inline constexpr std::chrono::seconds kPatienceForAPin{10};

}  // namespace pindown::detail
