// Puts the process's one Recycler behind the preloaded library's malloc and free.
#pragma once

#include <cstdint>

namespace pindown::detail {

// Does nothing if it runs already. Returns null, or why it does not. A forked child must call it again.
const char* start_recycling(void (*unpin_freed)()) noexcept;

// The allocations that parked blocks have served.
uint64_t recycled_blocks() noexcept;

}  // namespace pindown::detail
