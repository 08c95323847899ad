// Walks a folder of /proc whose entries are numbers. It does not allocate.
#pragma once

#include <dirent.h>

#include <charconv>
#include <string_view>

#include "base/descriptor.hpp"

namespace pindown::detail {

// Calls `visit` with each number until it returns false. Returns whether it came to the end.
template <typename Visit>
bool for_each_numbered_entry(const Descriptor& folder, Visit visit) {
  alignas(dirent64) std::array<char, 1024> entries{};
  for (long bytes = 0;
       (bytes = raw_syscall(SYS_getdents64, folder.get(), entries.data(), entries.size())) != 0;) {
    if (bytes < 0) return false;
    for (long at = 0; at < bytes;) {
      const std::string_view name(&entries[at + offsetof(dirent64, d_name)]);
      int number = 0;
      if (std::from_chars(name.begin(), name.end(), number).ec == std::errc() && !visit(number)) return false;
      at += *reinterpret_cast<const uint16_t*>(&entries[at + offsetof(dirent64, d_reclen)]);
    }
  }
  return true;
}

}  // namespace pindown::detail
