// While it lives, no signal handler runs on the calling thread, unless the thread's own instruction faults.
// One within another costs nothing. It calls nothing in libc.
#pragma once

#include <csignal>
#include <cstdint>

#include "base/system.hpp"

namespace pindown::detail {

class BlockedSignals {
 public:
  BlockedSignals() noexcept {
    if (nested_) return;
    uint64_t blocked = UINT64_MAX;
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS})
      blocked &= ~(1UL << (fault - 1));
    raw_syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &before_, sizeof(before_));
    in_force = true;
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() {
    if (nested_) return;
    in_force = false;
    raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, sizeof(before_));
  }

 private:
  static inline constinit thread_local bool in_force [[gnu::tls_model("initial-exec")]] = false;

  const bool nested_ = in_force;
  uint64_t before_ = 0;
};

}  // namespace pindown::detail
