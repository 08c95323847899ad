// What the kernel says of this process's mappings. Only the constructor allocates.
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

// Not thread-safe.
class Mappings {
 public:
  Mappings();

  // The lowest mapping that ends above the address.
  std::optional<Mapping> at_or_after(uintptr_t address) noexcept;
  // The kernel does not join a new mapping to a watched neighbour, so watches can raise the number of
  // mappings. They stop at half of vm.max_map_count, which leaves the rest to the program.
  [[nodiscard]] bool room_for_a_watch() noexcept;

  // For a forked child, which must not hold its parent's list open.
  void close() noexcept { maps_ = Descriptor(); }

 private:
  static constexpr size_t kLeastWatchesBetweenCounts = 1024;

  Descriptor maps_;
  bool can_query_ = true;
  size_t max_map_count_ = 0;
  size_t watches_before_recount_ = kLeastWatchesBetweenCounts;
  bool crowded_ = false;
};

}  // namespace pindown::detail
