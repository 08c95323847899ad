#include "base/reservation.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "base/system.hpp"

namespace pindown::detail {

Reservation::Reservation(size_t wanted, size_t least) {
  for (size_t bytes = wanted; range_.empty(); bytes = std::max(bytes / least / 8, size_t{1}) * least) {
    // As much again must be free, or nothing might be left for the rest of the cache and for the program.
    const size_t spare = bytes == least ? 0 : bytes;
    const long result = map_apart(bytes + spare, PROT_NONE);
    if (!is_error(result)) range_ = pages_of(result, bytes);
    if (!is_error(result) && spare != 0) raw_syscall(SYS_munmap, range_.end, spare);
    if (is_error(result) && bytes == least) fail_to_map(bytes);
  }
}

Reservation::~Reservation() { munmap(range_.pointer(), range_.size()); }

bool Reservation::open(size_t offset, size_t bytes) const noexcept {
  return offset + bytes <= range_.size() &&
         raw_syscall(SYS_mprotect, range_.begin + offset, bytes, PROT_READ | PROT_WRITE) == 0;
}

}  // namespace pindown::detail
