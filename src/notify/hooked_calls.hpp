// What each system call that a hook sees does to memory, and what the dispatcher must hear of it. This runs
// beneath malloc and in signal handlers: it may not allocate, log, or wait without bound.
#pragma once

#include <sys/syscall.h>

#include <array>
#include <cstdint>

namespace pindown::detail {

class Dispatcher;

inline constexpr long kProcessMadviseNumber = 440;  // on every architecture
inline constexpr std::array<long, 11> kObservedNumbers{SYS_mmap,
                                                       SYS_munmap,
                                                       SYS_mremap,
                                                       SYS_madvise,
                                                       SYS_brk,
                                                       SYS_shmat,
                                                       SYS_shmdt,
                                                       SYS_remap_file_pages,
                                                       SYS_mprotect,
                                                       SYS_ioctl,
                                                       kProcessMadviseNumber};

struct SystemCall {
  long number;
  std::array<uintptr_t, 6> arguments;
};
// Makes the call, and returns what the kernel would: a negative errno on failure.
using Proceed = long(const SystemCall& call);

// Tells the dispatcher what the call is about to do, has it made, and returns its result.
long observe(SystemCall call, Proceed* proceed);

// Null while nobody listens. A dispatcher must live for ever.
void report_calls_to(Dispatcher* dispatcher) noexcept;
// Another library has patched over the hooks, so any change may have been missed.
void report_overwrite() noexcept;

}  // namespace pindown::detail
