// One mapping of this process's, as the kernel describes it.
#pragma once

#include <optional>
#include <string_view>

#include "base/range.hpp"

namespace pindown::detail {

enum class Backing : uint8_t {
  anonymous,     // private, so only this process's own calls change it
  private_file,  // truncation takes even the copied pages away
  shared,        // other processes change it too
  segment,       // System V shared memory
  special,       // a device's, or the kernel's own
};

struct Mapping {
  struct File {
    uint64_t device = 0;
    uint64_t inode = 0;
    bool operator==(const File&) const = default;
  };

  Range range;
  Backing backing = Backing::special;
  std::optional<int> protection;  // PROT_READ and the others, if they are known
  File file;
  uint64_t offset = 0;
  bool in_memory = false;  // its file is known to be of tmpfs or hugetlbfs
};

// `name` is the last field of its line in /proc/self/maps.
Backing classify(bool shared, bool has_file, std::string_view name) noexcept;

// Whether this is the name of a file that the kernel makes for anonymous memory.
bool is_anonymous_file(std::string_view name) noexcept;

// Whether the name alone shows a file of tmpfs or hugetlbfs.
bool is_in_memory(std::string_view name) noexcept;

// One line of /proc/self/maps, without its newline.
std::optional<Mapping> parse_maps_line(std::string_view line) noexcept;

}  // namespace pindown::detail
