// What the kernel says of this process's mappings. Nothing here allocates, or takes a lock of the loader's.
#pragma once

#include "base/descriptor.hpp"
#include "notify/mapping_finder.hpp"

namespace pindown::detail {

// Not thread-safe. Where a call takes a `likely` range, it asks about that range's first page, and is
// quickest if the range is the whole mapping.
class Mappings {
 public:
  // Opens the list of mappings, unless it is open and the program has not taken it. Returns an errno, or 0.
  int open() noexcept;
  // Any thread may call this in a forked child, which must not hold its parent's list open.
  void close_descriptor() noexcept { list_ = Descriptor(); }
  void close() noexcept;

  std::optional<Mapping> covering(Range likely) noexcept;
  // The same, and sure to say which file it has. Before Linux 6.11 that takes a read of the list.
  std::optional<Mapping> covering_with_file(Range likely) noexcept;
  // What shmdt would detach.
  Range segment_at(uintptr_t address) noexcept;
  // Empty unless the mapping is private and has no file. Only those does the kernel join to one another.
  Range anonymous_mapping(Range likely) noexcept;
  // Whether the mapping's file is the program, or a library that it has loaded.
  bool is_of_loaded_object(const Mapping& mapping) noexcept;
  // Without hooks, watches can raise the number of mappings, as the kernel does not join a new one to a
  // watched neighbour. Watches stop at half of vm.max_map_count, which leaves the rest to the program.
  [[nodiscard]] bool room_for_a_watch() noexcept;

 private:
  static constexpr size_t kLeastWatchesBetweenCounts = 1024;

  // The ways to find a mapping, from the quickest. The first gives the kernel's result.
  long query(uintptr_t address, Mapping& found) noexcept;
  MappingFinder::Result find(Range likely, Mapping& found) noexcept;
  std::optional<Mapping> search_list(uintptr_t address) noexcept;
  // Calls `visit` with each mapping until it returns false.
  template <typename Visit>
  void for_each_mapping(Visit visit) noexcept;

  Descriptor list_;
  bool can_query_ = true;
  std::optional<MappingFinder> finder_;
  Mapping::File last_plain_file_;  // known not to be a loaded object's
  size_t watches_before_recount_ = kLeastWatchesBetweenCounts;
  bool crowded_ = false;
};

}  // namespace pindown::detail
