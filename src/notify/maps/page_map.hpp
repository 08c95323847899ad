// What the kernel says of this process's pages. Nothing here allocates, or touches a page.
#pragma once

#include "base/descriptor.hpp"
#include "base/range.hpp"

namespace pindown::detail {

// The constant calls are thread-safe. They assume the worst if the kernel cannot be asked.
class PageMap {
 public:
  // Does nothing if it is open, and the program has not taken the descriptor.
  bool open() noexcept;
  void close() noexcept { file_ = Descriptor(); }

  [[nodiscard]] bool all_present(Range pages) const noexcept;
  // The lowest page that is present, and is a file's or is mapped elsewhere too. Else the range's end.
  [[nodiscard]] uintptr_t first_shared(Range pages) const noexcept;
  // The lowest run of pages in the range that the process may have written.
  [[nodiscard]] Range first_written(Range pages) const noexcept;

 private:
  // The lowest page whose entry `is_wanted`, or whose entry cannot be read, or the range's end.
  uintptr_t find(Range pages, bool (*is_wanted)(uint64_t entry)) const noexcept;

  Descriptor file_;
};

}  // namespace pindown::detail
