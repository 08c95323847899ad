// What /proc says of this process's threads. Nothing here allocates.
#pragma once

#include <dirent.h>

#include <charconv>
#include <optional>
#include <string_view>

#include "base/descriptor.hpp"

namespace pindown::detail {

struct ThreadStatus {
  static constexpr char kGone = 'X';

  char state = kGone;  // as ps shows it
  std::array<char, 16> name{};
};

// Empty if /proc cannot be read.
std::optional<ThreadStatus> thread_status(pid_t id) noexcept;

// Calls `visit` with each thread's id until it returns false. Returns whether it came to the end. A thread
// that starts or ends meanwhile can hide another, so the result is then false too.
template <typename Visit>
bool for_each_thread(Visit visit) {
  const Descriptor folder = open_to_read("/proc/self/task");
  alignas(dirent64) std::array<char, 1024> entries{};
  nlink_t count = 0;  // a folder has a link for each of its entries that is a folder
  for (long bytes = 0;
       (bytes = raw_syscall(SYS_getdents64, folder.get(), entries.data(), entries.size())) != 0;) {
    if (bytes < 0) return false;
    for (long at = 0; at < bytes; ++count) {
      const std::string_view name(&entries[at + offsetof(dirent64, d_name)]);
      pid_t id = 0;
      if (std::from_chars(name.begin(), name.end(), id).ec == std::errc() && !visit(id)) return false;
      at += *reinterpret_cast<const uint16_t*>(&entries[at + offsetof(dirent64, d_reclen)]);
    }
  }
  struct stat status {};
  return raw_syscall(SYS_fstat, folder.get(), &status) == 0 && status.st_nlink == count;
}

}  // namespace pindown::detail
