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
inline constexpr Refusal kSpecial{EOPNOTSUPP, "the range is a device's mapping, or inaccessible"};
inline constexpr Refusal kShared{EOPNOTSUPP,
                                 "the range is a shared or file mapping, which this monitor cannot follow"};
inline constexpr Refusal kSegment{EOPNOTSUPP, "the range is a System V segment"};
inline constexpr Refusal kNoFile{EOPNOTSUPP,
                                 "the range is a shared or file mapping with no file left to watch"};
inline constexpr Refusal kUnsealedMemfd{
    EOPNOTSUPP, "the range is a shared memfd with no write seal, whose holes this kernel does not report"};
inline constexpr Refusal kSilentFileSystem{
    EOPNOTSUPP, "the range is a shared or file mapping on a file system that may not report every change"};
inline constexpr Refusal kNoInotify{
    EOPNOTSUPP, "the range is a file's, and there is no inotify instance or watch to spare"};
inline constexpr Refusal kWrongKind{
    EOPNOTSUPP, "the range is a shared, file or hugetlb mapping of a kind that this kernel will not watch"};
inline constexpr Refusal kChanging{EAGAIN, "the range was changing at that moment"};
inline constexpr Refusal kUnwatchable{EBUSY, "another userfaultfd owns the range"};
inline constexpr Refusal kTooManyWatches{ENOSPC, "the process is near its limit of mappings"};
inline constexpr Refusal kQuotaReached{ENOSPC, "the user has as many watches as the module allows"};
inline constexpr Refusal kNoMemory{ENOMEM, "there was no memory for a watch"};
inline constexpr Refusal kMonitorLost{EIO, "the monitor's descriptor was closed, or its hooks overwritten"};
// Only a cache gets this one, which is a choice and no failure.
inline constexpr Refusal kSingleUse{EAGAIN, "new mappings have lately been used only once"};
inline constexpr Refusal kNoMonitor{EOPNOTSUPP, "the monitor is 'none'"};

}  // namespace pindown::detail
