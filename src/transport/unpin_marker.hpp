// A page of our own that shows whether the kernel has it pinned.
#pragma once

#include <sys/uio.h>

#include "base/range.hpp"

namespace pindown::detail {

// Not thread-safe.
class UnpinMarker {
 public:
  UnpinMarker();  // throws
  UnpinMarker(const UnpinMarker&) = delete;
  UnpinMarker& operator=(const UnpinMarker&) = delete;
  ~UnpinMarker();

  // A page that nothing has pinned, in place of the last one.
  iovec new_page() noexcept;
  // Whether that page is pinned now. False if the kernel cannot tell.
  [[nodiscard]] bool pinned() noexcept;

 private:
  Range page_;
  bool works_ = true;
};

}  // namespace pindown::detail
