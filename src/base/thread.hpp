// Threads of the library's own.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"

namespace pindown::detail {

// The thread blocks every signal, so that the program's handlers run where the program expects them.
template <typename Body>
std::thread start_background_thread(const char* name, Body body) {
  struct BlockedSignals {
    sigset_t before{};
    BlockedSignals() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } const blocked;
  try {
    return std::thread([name, body] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    fail_errno(error.code().value(), "cannot start a thread");
  }
}

}  // namespace pindown::detail
