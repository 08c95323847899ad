// What the kernel says of this process's mappings. Nothing here allocates.
#pragma once

#include <optional>
#include <string_view>

#include "base/range.hpp"
#include "base/system.hpp"

namespace pindown::detail {

enum class Backing : uint8_t {
  anonymous,     // private, so only this process's own calls change it
  private_file,  // truncation takes even the copied pages away
  shared,        // other processes change it too
  special,       // a device's, a System V segment, the kernel's own, or one that allows no access
};

struct Mapping {
  Range range;
  Backing backing = Backing::special;
};

// One line of /proc/self/maps, without its newline.
std::optional<Mapping> parse_maps_line(std::string_view line) noexcept;

class Mappings {
 public:
  Mappings();

  // The lowest mapping that ends above the address. Callers take turns.
  std::optional<Mapping> at_or_after(uintptr_t address) noexcept;
  // Reads the whole list.
  [[nodiscard]] size_t count() const noexcept;

  // For a forked child, which must not hold its parent's list open.
  void close() noexcept { maps_ = Descriptor(); }

 private:
  Descriptor maps_;
  bool can_query_ = true;
};

// vm.max_map_count.
size_t max_map_count();

}  // namespace pindown::detail
