#include "base/system.hpp"

#include <sys/mman.h>

#include "base/error.hpp"

namespace pindown::detail {

void* map_pages(size_t bytes) noexcept {
  const long result =
      raw_syscall(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return is_error(result) ? nullptr : reinterpret_cast<void*>(result);
}

void* map_pages_wiped_on_fork(size_t bytes) {
  void* pages = map_pages(bytes);
  if (pages == nullptr) throw std::bad_alloc();
  if (const long result = raw_syscall(SYS_madvise, pages, bytes, MADV_WIPEONFORK); result < 0) {
    munmap(pages, bytes);
    fail_errno(static_cast<int>(-result), "madvise(MADV_WIPEONFORK), which needs Linux 4.14");
  }
  return pages;
}

}  // namespace pindown::detail
