// What we know of glibc's allocator beyond its manual. A wrong answer costs only speed.
#pragma once

#include <malloc.h>

#include "base/range.hpp"

extern "C" {
void* __libc_calloc(size_t count, size_t size);
void* __libc_memalign(size_t alignment, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void __libc_free(void* block);
}

namespace pindown::detail {

// It comes to reuse blocks up to this size. Larger ones always get mappings of their own.
inline constexpr size_t kReusedByGlibc = size_t{32} << 20;

inline Range bytes_of_block(void* block) noexcept {
  const auto address = reinterpret_cast<uintptr_t>(block);
  return {address, address + malloc_usable_size(block)};
}

// A block in a heap also has the first word of the next one's header, so its size in words is odd.
inline bool has_own_mapping(Range block) noexcept { return block.size() % (2 * sizeof(size_t)) == 0; }

// For a block in a heap. A flag in its header marks those of other threads' arenas.
inline bool is_in_main_heap(Range block) noexcept {
  return (__atomic_load_n(reinterpret_cast<const size_t*>(block.begin) - 1, __ATOMIC_RELAXED) & 4) == 0;
}

// For a block in a heap: whether all that follows it is free, so that to free it may shrink the heap. The
// next word is the size of what follows, with flags.
inline bool is_at_top_of_heap(Range block) noexcept {
  const size_t following =
      __atomic_load_n(reinterpret_cast<const size_t*>(block.end), __ATOMIC_RELAXED) & ~size_t{7};
  return block.end - sizeof(size_t) + following == reinterpret_cast<uintptr_t>(sbrk(0));
}

}  // namespace pindown::detail
