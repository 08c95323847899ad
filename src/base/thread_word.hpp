// A word for each thread, at one distance from every thread pointer, which a hit reads in one instruction.
//
// Initial-exec TLS would do, but a library that has any cannot be loaded once others have used glibc's spare
// room. So this is the value of one of the first keys, which glibc keeps in the thread's descriptor.
#pragma once

#include <pthread.h>

#include <cstddef>
#include <cstdint>

namespace pindown::detail {

class ThreadWord {
 public:
  // `at_exit` gets the word of each thread that has set one. It is 0 by then.
  explicit ThreadWord(void (*at_exit)(void*)) noexcept;

  // If not, the word is always 0, and must not be set.
  [[nodiscard]] bool works() const noexcept { return distance_ != kAlwaysZero; }
  [[nodiscard]] ptrdiff_t distance() const noexcept { return distance_; }

  [[nodiscard]] uintptr_t get() const noexcept {
    return *reinterpret_cast<const volatile uintptr_t*>(static_cast<char*>(__builtin_thread_pointer()) +
                                                        distance_);
  }
  void set(uintptr_t value) const noexcept { pthread_setspecific(key_, reinterpret_cast<void*>(value)); }

 private:
  // An unused word of the thread's control block.
#if defined(__x86_64__)
  static constexpr ptrdiff_t kAlwaysZero = 0x80;
#else
  static constexpr ptrdiff_t kAlwaysZero = 8;
#endif

  pthread_key_t key_{};
  ptrdiff_t distance_ = kAlwaysZero;
};

}  // namespace pindown::detail
