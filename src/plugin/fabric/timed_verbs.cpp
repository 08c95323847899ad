#include "plugin/fabric/timed_verbs.hpp"

#include <infiniband/verbs.h>

#include <dlfcn.h>

#include "plugin/job/job.hpp"

#undef ibv_reg_mr

namespace pindown::fabric {
namespace {

// For each of verbs' functions.
template <typename Function>
std::atomic<Function*> real;

template <typename... Rest>
ibv_mr* timed_register(ibv_pd* pd, void* address, size_t length, Rest... rest) {
  const job::ForeignCall call;
  ibv_mr* const made = real<ibv_mr*(ibv_pd*, void*, size_t, Rest...)>.load()(pd, address, length, rest...);
  if (made != nullptr) call.has_registered(detail::pages_of(address, length));
  return made;
}

int timed_deregister(ibv_mr* mr) {
  const detail::Range pages = detail::pages_of(mr->addr, mr->length);
  const job::ForeignCall call;
  const int status = real<int(ibv_mr*)>.load()(mr);
  if (status == 0) call.has_deregistered(pages);
  return status;
}

template <typename Function>
bool redirect(const Library& library, const char* name, Function* ours) {
  Function* const beside = library.find<Function>(name);
  const void* const global = dlsym(RTLD_DEFAULT, name);
  Function* known = nullptr;
  return beside != nullptr && (global == nullptr || global == reinterpret_cast<void*>(beside)) &&
         (real<Function>.compare_exchange_strong(known, beside) || known == beside) &&
         pindown_redirect_import(library.identity(), name, reinterpret_cast<void*>(ours));
}

}  // namespace

void time_verbs_of(const Library& library) noexcept {
  if (!redirect(library, "ibv_dereg_mr", timed_deregister)) return;
  redirect(library, "ibv_reg_mr", timed_register<int>);
  redirect(library, "ibv_reg_mr_iova2", timed_register<uint64_t, unsigned>);
}

}  // namespace pindown::fabric
