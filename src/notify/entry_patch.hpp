// A jump written over the first instruction of a function. It is never removed: a thread may be in it.
#pragma once

#include <cstdint>

namespace pindown::detail {

class EntryPatch {
 public:
  // Sends every call of `function` to `target`, or throws.
  void apply(void* function, void* target);

  // Where another library's patch led before ours, or null. The target must end by calling it.
  [[nodiscard]] void* displaced() const { return displaced_; }
  [[nodiscard]] bool applied() const { return entry_ != nullptr; }
  // False once another library has patched over ours.
  [[nodiscard]] bool intact() const noexcept;

 private:
#if defined(__x86_64__)
  using Word = uint64_t;
#else
  using Word = uint32_t;
#endif
  Word* entry_ = nullptr;
  Word written_ = 0;
  void* displaced_ = nullptr;
};

}  // namespace pindown::detail
