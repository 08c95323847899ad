// Why a range cannot be watched.
#pragma once

#include <cerrno>

#include "base/range.hpp"

namespace pindown::detail {

struct Refusal {
  int code;
  const char* reason;
};
inline constexpr Refusal kUnmapped{EFAULT, "no mapping backs the range"};
inline constexpr Refusal kSpecial{EOPNOTSUPP,
                                  "the range is a device's mapping, a System V segment or inaccessible"};
inline constexpr Refusal kShared{EOPNOTSUPP,
                                 "the range is a shared or file mapping, which only the module sees"};
inline constexpr Refusal kChanging{EAGAIN, "the range was changing at that moment"};
inline constexpr Refusal kUnwatchable{EBUSY,
                                      "the kernel will not watch the range; another userfaultfd may own it"};
inline constexpr Refusal kTooManyWatches{ENOSPC, "the process is near its limit of mappings"};
inline constexpr Refusal kQuotaReached{ENOSPC, "the user has as many watches as the module allows"};
inline constexpr Refusal kNoMemory{ENOMEM, "there was no memory for a watch"};
inline constexpr Refusal kMonitorLost{EIO, "the monitor's descriptor was closed, or its hooks overwritten"};
inline constexpr Refusal kNoMonitor{EOPNOTSUPP, "the monitor is 'none'"};

}  // namespace pindown::detail
