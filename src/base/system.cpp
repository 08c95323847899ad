#include "base/system.hpp"

#include <sys/mman.h>

#include "base/error.hpp"

namespace pindown::detail {

void* map_pages(size_t bytes) noexcept {
  const long result =
      raw_syscall(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return is_error(result) ? nullptr : reinterpret_cast<void*>(result);
}

void fail_to_map(size_t bytes) {
  const long result = raw_syscall(SYS_mmap, 0, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!is_error(result)) raw_syscall(SYS_munmap, result, bytes);
  fail(ENOMEM, "cannot map ", bytes >> 10, " KiB: ",
       result == -EAGAIN ? "after mlockall, every mapping counts against RLIMIT_MEMLOCK (see ulimit -l)"
                         : "the process is out of memory or of addresses (see ulimit -v)");
}

void* try_map_pages_wiped_on_fork(size_t bytes) noexcept {
  void* pages = map_pages(bytes);
  if (pages == nullptr || raw_syscall(SYS_madvise, pages, bytes, MADV_WIPEONFORK) == 0) return pages;
  raw_syscall(SYS_munmap, pages, bytes);
  return nullptr;
}

void* map_pages_wiped_on_fork(size_t bytes) {
  if (void* pages = try_map_pages_wiped_on_fork(bytes)) return pages;
  if (const long result = raw_syscall(SYS_madvise, nullptr, 0, MADV_WIPEONFORK); result < 0)
    fail_errno(static_cast<int>(-result), "madvise(MADV_WIPEONFORK), which needs Linux 4.14");
  fail_to_map(bytes);
}

}  // namespace pindown::detail
