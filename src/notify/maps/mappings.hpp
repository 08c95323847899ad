// What the kernel says of this process's mappings. Nothing here allocates, or takes a lock of the loader's.
#pragma once

#include <functional>

#include "base/descriptor.hpp"
#include "notify/maps/mapping_finder.hpp"

namespace pindown::detail {

// It holds a descriptor, so keep one only for a few questions. Not thread-safe. Where a call takes a `likely`
// range, it asks about that range's first page, and is quickest if the range is the whole mapping.
class Mappings {
 public:
  std::optional<Mapping> covering(Range likely) noexcept;
  // The same, with every field. Before Linux 6.11 that takes a read of the list.
  std::optional<Mapping> covering_in_full(Range likely) noexcept;
  // Empty unless the mapping is private and has no file. Only those does the kernel join to one another.
  Range anonymous_mapping(Range likely) noexcept;
  // The lowest of the pages that cannot be written, or an empty range.
  Range first_unwritable(Range pages) noexcept;
  // What shmdt would detach, or more.
  Range segment_at(uintptr_t address) noexcept;

  // Calls `visit` with each mapping, from the lowest, until it returns false. False if the list cannot be
  // read.
  template <typename Visit>
  bool for_each(Visit visit) noexcept {
    return read_list(std::ref(visit));
  }

 private:
  const Descriptor& list() noexcept;
  bool read_list(const std::function<bool(const Mapping&)>& visit) noexcept;
  // The ways to find a mapping, from the quickest. The first gives the kernel's result.
  long query(uintptr_t address, Mapping& found) noexcept;
  MappingFinder::Result find(Range likely, Mapping& found) noexcept;
  std::optional<Mapping> search_list(uintptr_t address) noexcept;

  Descriptor list_;
};

// How many mappings a process may have.
size_t max_map_count() noexcept;

// Whether the mapping's first page can be read or written. GPU runtimes reserve the addresses of device
// memory with mappings that cannot. If the protection is not known, this touches the page as a pin would.
bool is_accessible(const Mapping& mapping, uintptr_t page) noexcept;

// Valgrind runs a translation of the program, and only one thread at a time.
bool runs_under_valgrind() noexcept;

}  // namespace pindown::detail
