// An mremap for a range that is several mappings, as it may be once a part has been armed. Safe beneath
// malloc.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

// Does what the call would have done to one mapping, and returns what the kernel would. That is -EFAULT
// unless the range is all anonymous, with one protection. Nothing in it may be armed.
long remap_in_pieces(Range old, size_t new_size, unsigned flags, uintptr_t target) noexcept;

}  // namespace pindown::detail
