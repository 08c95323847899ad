// The system calls that a hook must see.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "base/system.hpp"

namespace pindown::detail {

// These are the same on every architecture, and older headers lack them.
inline constexpr long kRingSetupNumber = 425;
inline constexpr long kRingEnterNumber = 426;
inline constexpr long kProcessMadviseNumber = 440;

inline constexpr auto kObservedNumbers =
    std::to_array<long>({SYS_mmap, SYS_munmap, SYS_mremap, SYS_madvise, SYS_brk, SYS_shmat, SYS_shmdt,
                         SYS_remap_file_pages, SYS_mprotect, SYS_pkey_mprotect, SYS_ioctl, kRingSetupNumber,
                         kRingEnterNumber, kProcessMadviseNumber, SYS_unshare, SYS_setns});

// A stub goes by the low 16 bits of the number.
inline bool is_observed(long number) {
  return std::ranges::count(kObservedNumbers, static_cast<uint16_t>(number)) != 0;
}

// Advice that is not listed counts as a discard, so that a later kernel's is safe. That includes
// MADV_COLLAPSE, which fails on armed memory.
inline bool advice_discards(uintptr_t advice) {
  constexpr int kCold = 20;
  constexpr auto kHarmless = std::to_array(
      {MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTFORK, MADV_DOFORK, MADV_MERGEABLE,
       MADV_UNMERGEABLE, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTDUMP, MADV_DODUMP, MADV_WIPEONFORK,
       MADV_KEEPONFORK, kCold, kPageOut, kPopulateRead, kPopulateWrite});
  return std::ranges::count(kHarmless, static_cast<int>(advice)) == 0;
}

struct SystemCall {
  // A hook saves the registers in this order, and restores them from here.
  void set_result(long result) {
#if defined(__x86_64__)
    number = result;
#else
    arguments[0] = result;
#endif
  }

  long number;
  std::array<uintptr_t, 6> arguments;
};

}  // namespace pindown::detail
