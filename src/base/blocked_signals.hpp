// While it lives, no signal handler runs on the calling thread, unless the thread's own instruction faults.
// It calls nothing in libc.
#pragma once

#include <csignal>
#include <cstdint>

#include "base/system.hpp"

namespace pindown::detail {

inline constexpr std::array kFaultSignals{SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};

class BlockedSignals {
 public:
  BlockedSignals() noexcept {
    uint64_t blocked = UINT64_MAX;
    for (const int fault : kFaultSignals) blocked &= ~(1UL << (fault - 1));
    raw_syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, &before_, sizeof(before_));
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { raw_syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, sizeof(before_)); }

 private:
  uint64_t before_ = 0;
};

}  // namespace pindown::detail
