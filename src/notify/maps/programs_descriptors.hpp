// The program's own descriptors of a file. To close any descriptor of a file ends the process's record locks
// on it, so we must not open one that has such a lock. Safe beneath malloc.
#pragma once

#include <cstdio>

#include "base/numbered_entries.hpp"
#include "notify/maps/mapping.hpp"

namespace pindown::detail {

// For a link in /proc. It goes by the start of the name, as a look at the file could wait for a server.
inline bool leads_to(const char* link, std::string_view name) {
  std::array<char, 256> found{};
  const long length = raw_syscall(SYS_readlinkat, AT_FDCWD, link, found.data(), found.size());
  return std::string_view(found.data(), std::max(length, 0L)) == name.substr(0, found.size());
}

// Calls `visit` with each descriptor, until it returns false.
template <typename Visit>
void for_each_descriptor(Visit visit) {
  for_each_numbered_entry(open_to_read("/proc/thread-self/fd"), visit);
}

// The descriptor through which the file was locked, or -1. With no name, any file counts. An overlay can give
// a file two identities, and a link two names, so either may match.
inline int descriptor_with_record_lock(std::string_view name = {}, Mapping::File file = {}) {
  std::array<char, 64> identity{};
  std::snprintf(identity.data(), identity.size(), " %02lx:%02lx:%lu ", file.device >> 32,
                file.device & UINT32_MAX, file.inode);
  int found = -1;
  for_each_descriptor([&](int number) {
    std::array<char, 512> text{};
    // Only what has a path can be mapped, and the facts of a ring or an epoll can take long to list.
    raw_syscall(SYS_readlinkat, AT_FDCWD, path_of_descriptor(number).data(), text.data(), 1);
    if (text[0] != '/') return true;
    std::snprintf(text.data(), text.size(), "/proc/thread-self/fdinfo/%d", number);
    const long length = open_to_read(text.data()).read(text.data(), text.size());
    const std::string_view facts(text.data(), std::max(length, 0L));
    if (facts.find("POSIX") != std::string_view::npos &&
        (name.empty() || facts.find(identity.data()) != std::string_view::npos ||
         leads_to(path_of_descriptor(number).data(), name)))
      found = number;
    return found < 0;
  });
  return found;
}

}  // namespace pindown::detail
