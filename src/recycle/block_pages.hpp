// What a block's pages are like. Nothing here allocates.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

// False if the program has protected a part of it, or mapped a file over one. Only unmapping undoes that.
bool is_plain_memory(Range block) noexcept;

// Whether a sample of its pages mostly has only zeros. Such a block's next user may touch as few.
bool is_sparse(Range block) noexcept;

// The NUMA node on which the calling thread runs.
int current_node() noexcept;
// Whether a sample of its pages lies there, or has yet to be touched.
bool lies_on_node(Range block, int node) noexcept;

}  // namespace pindown::detail
