// Why a range cannot be watched, and what a user can do about that.
#pragma once

#include <cerrno>

#include "base/range.hpp"

namespace pindown::detail {

struct Refusal {
  int code;
  const char* reason;
};
inline constexpr Refusal kUnmapped{EFAULT, "no mapping backs the range"};
inline constexpr Refusal kSpecial{EOPNOTSUPP, "the range is a device's mapping, or inaccessible"};
inline constexpr Refusal kShared{EOPNOTSUPP,
                                 "the range is a shared or file mapping, which this monitor cannot follow "
                                 "(load the kernel module, or see PINDOWN_KEEP_SHARED in pindown(7))"};
inline constexpr Refusal kNoWitness{
    EOPNOTSUPP,
    "the range is a shared or file mapping whose pages cannot be mapped a second time "
    "(load the kernel module, or see PINDOWN_KEEP_SHARED in pindown(7))"};
inline constexpr Refusal kWrongKind{
    EOPNOTSUPP,
    "the process has doubt, and the backstop cannot watch a shared or file mapping of this kind "
    "(load the kernel module)"};
inline constexpr Refusal kNoBackstop{
    EOPNOTSUPP, "the process has doubt, and cannot use a userfaultfd (allow one, or load the kernel module)"};
inline constexpr Refusal kChanging{EAGAIN, "the range was changing at that moment"};
inline constexpr Refusal kUnfinishedDiscard{
    EAGAIN, "the range has been discarded by a call whose end no hook could see (load the kernel module)"};
inline constexpr Refusal kUnwatchable{EBUSY, "another userfaultfd owns the range (load the kernel module)"};
inline constexpr Refusal kTooManyWatches{
    ENOSPC, "the process is near its limit of mappings (raise vm.max_map_count)"};
inline constexpr Refusal kQuotaReached{
    ENOSPC, "the user has as many watches as the module allows (raise its max_watches)"};
inline constexpr Refusal kNoMemory{ENOMEM, "there was no memory for a watch"};
inline constexpr Refusal kMonitorLost{EIO, "the monitor's descriptor was closed"};
inline constexpr Refusal kNoMonitor{EOPNOTSUPP, "the monitor is 'none'"};

}  // namespace pindown::detail
