#include "base/reservation.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "base/system.hpp"

namespace pindown::detail {

Reservation::Reservation(size_t bytes) {
  const long result = raw_syscall(SYS_mmap, 0, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (is_error(result)) fail(ENOMEM, "cannot set aside ", bytes >> 20, " MiB of addresses (see ulimit -v)");
  range_ = pages_of(result, bytes);
}

Reservation::~Reservation() { munmap(range_.pointer(), range_.size()); }

bool Reservation::open_step(size_t offset) const noexcept {
  return offset < range_.size() &&
         raw_syscall(SYS_mprotect, range_.begin + offset, kStep, PROT_READ | PROT_WRITE) == 0;
}

}  // namespace pindown::detail
