// Threads of the library's own. They block every signal, so that the program's handlers run where the program
// expects them.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"

namespace pindown::detail {

// While it lives, the calling thread blocks every signal. A thread that it starts inherits that.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

template <typename Body>
std::thread start_background_thread(const char* name, Body body) {
  const BlockedSignals blocked;
  try {
    return std::thread([name, body] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    fail_errno(error.code().value(), "cannot start a thread");
  }
}

// For a body that runs only our own code and never allocates. After mlockall, the usual stack of 8 MiB would
// be all that a process may lock. Throws.
pthread_t start_small_thread(void* (*body)(void*), void* argument);

}  // namespace pindown::detail
