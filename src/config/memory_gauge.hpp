// How much memory the process has, and how much is left to it and its neighbours.
#pragma once

#include <deque>
#include <string>

#include "base/descriptor.hpp"

namespace pindown::detail {

// Thread-safe. Only the constructor allocates. It keeps its files open, since to open one at any moment would
// change the numbers that the program's own get.
class MemoryGauge {
 public:
  MemoryGauge();

  // 0 if it cannot be read.
  size_t resident_bytes() noexcept;
  // What can be used before the node, or one of the process's cgroups, has only an eighth of its memory left.
  size_t room_in_memory() noexcept;
  // The same, but 0 under a limit on addresses.
  size_t room() noexcept;
  // For a forked child.
  void close() noexcept;

 private:
  struct File {
    using Text = std::array<char, 4096>;
    std::string_view read(Text& text) noexcept;

    std::string path;
    size_t limit = 0;
    Descriptor descriptor = open_to_read(path.c_str());
  };

  File process_{"/proc/self/statm"};
  File node_{"/proc/meminfo"};
  std::deque<File> cgroups_;
};

}  // namespace pindown::detail
