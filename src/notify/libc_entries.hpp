// The functions in libc that get a hook. They are looked up when the library loads, since that takes the
// loader's lock, which a thread that waits for a new cache may hold.
#pragma once

#include <array>
#include <cstddef>
#include <string>

namespace pindown::detail {

enum Hook : size_t {
  kMmap,
  kMunmap,
  kMremap,
  kMadvise,
  kProcessMadvise,
  kBrk,
  kShmat,
  kShmdt,
  kRemapFilePages,
  kMprotect,
  kIoctl,
  kSyscall,
  kHookCount
};

class LibcEntries {
 public:
  static const LibcEntries& get() noexcept;

  // Throws unless libc has all that the hooks need.
  void check() const;
  // Null for process_madvise before glibc 2.36.
  [[nodiscard]] void* function(size_t hook) const noexcept { return functions_[hook]; }
  [[nodiscard]] static const char* name(size_t hook) noexcept;
  // glibc's own record of the break, which sbrk reads.
  // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn): check has passed before any hook runs
  [[nodiscard]] void*& program_break() const noexcept { return *program_break_; }
  // Whether the function begins with other code than it does in libc's file. False if that cannot be read.
  [[nodiscard]] bool is_patched(size_t hook) const noexcept;

 private:
  LibcEntries() noexcept;

  std::array<void*, kHookCount> functions_{};
  void** program_break_ = nullptr;
  const char* path_ = nullptr;
  const char* base_ = nullptr;
};

}  // namespace pindown::detail
