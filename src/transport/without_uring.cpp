// The entry points of <pindown/uring.h>, in a library that is built without liburing.
#include <pindown/uring.h>

#include "base/error.hpp"
#include "transport/built_in.hpp"

using namespace pindown::detail;

namespace {

int lack_uring() {
  set_last_error(
      "this pindown was built without liburing (it needs 2.2 or later), so it cannot use io_uring");
  return -ENOSYS;
}

}  // namespace

void pindown::detail::complete_if_uring(pindown_backend& /*backend*/) noexcept {}

int pindown_uring_create(io_uring* /*ring*/, unsigned /*slots*/, pindown_uring** uring) {
  if (uring != nullptr) *uring = nullptr;
  return lack_uring();
}

void pindown_uring_destroy(pindown_uring* /*uring*/) {}

io_uring* pindown_uring_ring(pindown_uring* /*uring*/) { return nullptr; }

int pindown_uring_backend(pindown_uring* /*uring*/, pindown_backend* /*backend*/) { return lack_uring(); }
