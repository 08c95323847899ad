// The program's own descriptors of a file. To close any descriptor of a file ends the process's record locks
// on it, so we must not open one that has such a lock. Safe beneath malloc.
#pragma once

#include <cstdio>

#include "base/numbered_entries.hpp"

namespace pindown::detail {

// Calls `visit` with each descriptor of the file, until it returns false. An empty name stands for every
// file. It goes by the start of the name, as a look at each file could wait for a server.
template <typename Visit>
void for_each_descriptor_of(std::string_view name, Visit visit) {
  std::array<char, 256> link{};
  for_each_numbered_entry(open_to_read("/proc/thread-self/fd"), [&](int file) {
    const long length =
        raw_syscall(SYS_readlinkat, AT_FDCWD, path_of_descriptor(file).data(), link.data(), link.size());
    const std::string_view found(link.data(), std::max(length, 0L));
    return (!name.empty() && found != name.substr(0, link.size())) || visit(file);
  });
}

// The descriptor through which the file was locked, or -1.
inline int descriptor_with_record_lock(std::string_view name) {
  int found = -1;
  for_each_descriptor_of(name, [&](int file) {
    std::array<char, 512> text{};
    std::snprintf(text.data(), text.size(), "/proc/thread-self/fdinfo/%d", file);
    const long length = open_to_read(text.data()).read(text.data(), text.size());
    if (std::string_view(text.data(), std::max(length, 0L)).find("POSIX") != std::string_view::npos)
      found = file;
    return found < 0;
  });
  return found;
}

}  // namespace pindown::detail
