// A jump written over the first instruction of a function. It is never removed: a thread may be in it.
#pragma once

#include <cstdint>

namespace pindown::detail {

struct EntryPatch {
#if defined(__x86_64__)
  using Word = uint64_t;
#else
  using Word = uint32_t;
#endif

  // Sends every call of `function` to `target`, or throws.
  static void apply(void* function, void* target);
  // Where the function's present patch leads, or null if it has none of a kind that we know. Whoever patches
  // over that must end by calling it.
  static void* destination(void* function) noexcept;
  // The code that a patch replaces, as it is now.
  static Word first_word(void* function) noexcept;
};

}  // namespace pindown::detail
