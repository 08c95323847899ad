// The entry points of <pindown/verbs.h>, in a library that is built without libibverbs.
#include <pindown/verbs.h>

#include "base/error.hpp"
#include "transport/built_in.hpp"

using namespace pindown::detail;

namespace {

int lack_verbs() {
  set_last_error("this pindown was built without libibverbs (it needs rdma-core 35 or later)");
  return -ENOSYS;
}

}  // namespace

void pindown::detail::complete_if_verbs(pindown_backend& /*backend*/) noexcept {}

int pindown_verbs_backend(ibv_pd* /*pd*/, pindown_backend* /*backend*/) { return lack_verbs(); }

// A caller's own backend may still end in verbs, and nothing is kept that might go stale.
const char* pindown_verbs_why_not_keep(void* /*context*/) {
  return "this pindown was built without libibverbs, so it cannot tell whether ibv_fork_init is in force";
}

int pindown_verbs_monitor_create(ibv_context* /*context*/, uint64_t* /*counter*/,
                                 const pindown_options* /*options*/, pindown_monitor** monitor) {
  if (monitor != nullptr) *monitor = nullptr;
  return lack_verbs();
}

int pindown_reg_mr(ibv_pd* /*pd*/, void* /*addr*/, size_t /*length*/, uint64_t /*hca_va*/,
                   unsigned /*access*/, unsigned /*flags*/, ibv_mr** mr) {
  if (mr != nullptr) *mr = nullptr;
  return lack_verbs();
}

int pindown_dereg_mr(ibv_mr* /*mr*/) { return lack_verbs(); }
