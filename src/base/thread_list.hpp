// What /proc says of this process's threads. Nothing here allocates.
#pragma once

#include <optional>

#include "base/numbered_entries.hpp"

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
  nlink_t count = 2;  // a folder has two links, and one for each folder within it
  struct stat status {};
  return for_each_numbered_entry(folder, [&](pid_t id) { return ++count, visit(id); }) &&
         raw_syscall(SYS_fstat, folder.get(), &status) == 0 && status.st_nlink == count;
}

}  // namespace pindown::detail
