// Finds a mapping on kernels that cannot be asked for one (before Linux 6.11), at a cost that does not depend
// on how many there are. It changes nothing, and allocates nothing.
//
// An mremap that asks to grow a range in place, right into the stack, always fails. It fails with EFAULT if
// the range is not within one mapping, and with ENOMEM if it is, so a search finds the mapping's ends. With
// those, /proc has a link to the mapping's file, or none if the mapping is anonymous.
#pragma once

#include <sys/auxv.h>

#include <span>

#include "notify/maps/mapping.hpp"

namespace pindown::detail {

// Reads the path of the file that has exactly this mapping. Returns its length, or a negative errno.
long read_file_name(Range mapping, std::span<char> name) noexcept;

// Not thread-safe.
class MappingFinder {
 public:
  enum class Result : uint8_t {
    unmapped,
    anonymous,
    known_file,  // one whose name tells its kind
    other,       // not anonymous, and only the list of mappings can say more
    unknown,
  };
  // Looks for the mapping that has the first page of `likely`, which is quickest if that is all of it. The
  // protection stays unknown.
  Result find(Range likely, Mapping& found) noexcept;

 private:
  // Sets `refused_` if the kernel gives neither of its two answers.
  bool within_one_mapping(Range range) noexcept;
  Range extent(Range known) noexcept;

  // A mapping with a file, to show that a missing link means something. Empty if the search does not work.
  Range control() noexcept;

  const uintptr_t stack_page_ = pages_of(getauxval(AT_RANDOM), 1).begin;
  bool refused_ = false;
};

}  // namespace pindown::detail
