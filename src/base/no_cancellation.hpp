// While it lives, pthread_cancel leaves the calling thread alone. The request waits for the thread's next
// cancellation point outside the library, so no call of ours, or of a backend's, is left half done.
#pragma once

#include <pthread.h>

namespace pindown::detail {

class NoCancellation {
 public:
  NoCancellation() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

  // Whether the thread had one already, or has turned cancellation off by itself.
  [[nodiscard]] bool is_nested() const noexcept { return before_ == PTHREAD_CANCEL_DISABLE; }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace pindown::detail
