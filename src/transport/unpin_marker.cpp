#include "transport/unpin_marker.hpp"

#include <sys/mman.h>

#include "base/system.hpp"

namespace pindown::detail {

// The flag that wipes the page also keeps the kernel from joining it to the program's mappings.
UnpinMarker::UnpinMarker() : page_(pages_of(map_pages_wiped_on_fork(page_size()), 1)) {
  // If a page that nothing pins still seems pinned, this kernel does not reclaim on request.
  constexpr int kTries = 3;
  for (int tries = 0; tries < kTries; ++tries) {
    new_page();
    if (!pinned()) return;
  }
  works_ = false;
}

UnpinMarker::~UnpinMarker() { munmap(page_.pointer(), page_.size()); }

iovec UnpinMarker::new_page() noexcept {
  raw_syscall(SYS_munlock, page_.begin, page_.size());  // mlockall would make the advice fail
  raw_syscall(SYS_madvise, page_.begin, page_.size(), MADV_DONTNEED);
  return {page_.pointer(), page_.size()};
}

// Offers the page for reclaim, and asks the kernel to reclaim it. Only a pinned page keeps its contents.
bool UnpinMarker::pinned() noexcept {
  auto* mark = static_cast<volatile char*>(page_.pointer());
  *mark = 1;
  return works_ && raw_syscall(SYS_madvise, page_.begin, page_.size(), MADV_FREE) == 0 &&
         raw_syscall(SYS_madvise, page_.begin, page_.size(), kPageOut) == 0 && *mark == 1;
}

}  // namespace pindown::detail
