// What a block's pages are like. Nothing here allocates.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

// For a block with a mapping of its own. Undoes protections and advice that its next user must not inherit.
// False if the program has mapped a file over a part of it, which only unmapping undoes.
bool reset_mapping(Range block) noexcept;

// Whether all of its pages are.
bool is_resident(Range block) noexcept;

// Whether a sample of its pages mostly has only zeros. Such a block's next user may touch as few.
bool is_sparse(Range block) noexcept;

// One word of a block, by which we can tell whether its next user has written to it.
inline uint64_t& marked_word(Range block) noexcept {
  return reinterpret_cast<uint64_t*>(block.begin)[block.size() / sizeof(uint64_t) / 2 - 1];
}
// Changes that word, so that the same data written again shows too. A zero stays, as its page may be
// untouched.
inline uint64_t mark(Range block) noexcept {
  uint64_t& word = marked_word(block);
  return word != 0 ? word ^= 1 : 0;
}

// What it takes this machine to map, fault in and unmap memory, measured on a sample of this size. 0 if
// unknown.
double nanoseconds_a_new_byte(size_t sample) noexcept;

// The NUMA node on which the calling thread runs.
int current_node() noexcept;
// Whether a sample of its pages lies there, or has yet to be touched.
bool lies_on_node(Range block, int node) noexcept;

}  // namespace pindown::detail
