// Puts the process's one Recycler behind the preloaded library's malloc and free.
#pragma once

#include "recycle/recycled_counts.hpp"

namespace pindown::detail {

// Does nothing if it runs already. Returns null, or why it does not. A forked child must call it again.
const char* start_recycling() noexcept;

// What that last returned.
const char* why_not_recycling() noexcept;
// Null if it has never run.
RecycledCounts* recycled_counts() noexcept;

}  // namespace pindown::detail
