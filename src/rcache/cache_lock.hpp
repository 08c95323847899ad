// The cache's one lock. It is never held around the backend or malloc.
//
// A function that may drop it for a while takes the lock as a parameter and has a name that ends in
// `_unlocking`. Other threads may have changed anything by the time that it returns.
#pragma once

#include <mutex>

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

}  // namespace pindown::detail
