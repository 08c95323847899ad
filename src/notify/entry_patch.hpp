// A jump written over the first instruction of a function. It is never removed: a thread may be in it.
#pragma once

#include <cstdint>

namespace pindown::detail {

class EntryPatch {
 public:
#if defined(__x86_64__)
  using Word = uint64_t;
#else
  using Word = uint32_t;
#endif

  // Sends every call of `function` to `target`, or throws.
  void apply(void* function, void* target);
  // Where another library's patch led before ours, or null. The target must end by calling it.
  [[nodiscard]] void* displaced() const { return displaced_; }

  // The code that a patch replaces, as it is now.
  static Word first_word(void* function) noexcept;

 private:
  void* displaced_ = nullptr;
};

}  // namespace pindown::detail
