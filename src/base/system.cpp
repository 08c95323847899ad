#include "base/system.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <atomic>

#include "base/error.hpp"
#include "base/range.hpp"

namespace pindown::detail {

// The kernel places mappings downwards from the loader. Ours go round a window that is terabytes below, and
// wherever the kernel likes if their place there is taken.
uintptr_t address_apart(size_t bytes) noexcept {
  static std::atomic<uintptr_t> mapped_so_far;
  const uintptr_t loader = getauxval(AT_BASE);
  const uintptr_t window = pages_of(loader / 64, 1).begin;
  const uintptr_t offset = mapped_so_far.fetch_add(pages_of(uintptr_t{0}, bytes).size());
  return window != 0 ? loader - 2 * window + offset % window : 0;
}

long map_apart(size_t bytes, int protection) noexcept {
  return raw_syscall(SYS_mmap, address_apart(bytes), bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void* map_pages(size_t bytes) noexcept {
  const long result = map_apart(bytes, PROT_READ | PROT_WRITE);
  return is_error(result) ? nullptr : reinterpret_cast<void*>(result);
}

void fail_to_map(size_t bytes) {
  const long result = map_apart(bytes, PROT_NONE);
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
