#include "plugin/job/place.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "plugin/supported.hpp"

#ifdef PINDOWN_HAS_PMIX
#include <pmix.h>
#endif

namespace pindown::job {
namespace {

#ifdef PINDOWN_HAS_PMIX

#define PMIX_FUNCTION(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

void ask_pmix(place& found) {
  void* library = std::getenv("PMIX_NAMESPACE") != nullptr ? dlopen("libpmix.so.2", RTLD_LAZY) : nullptr;
  if (library == nullptr) return;
  // Such an Open MPI has a PMIx of its own inside. A second connection's end would count as the rank's end.
  const bool connected_through_another_copy =
      PMIX_FUNCTION(PMIx_Initialized)() == 0 && std::ranges::any_of(plugin::kOpenMpis, [](const auto& mpi) {
        return dlopen(mpi.opal_library, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
      });
  pmix_proc_t process{};
  if (connected_through_another_copy || PMIX_FUNCTION(PMIx_Init)(&process, nullptr, 0) != PMIX_SUCCESS)
    return;
  found.rank = process.rank;
  process.rank = PMIX_RANK_WILDCARD;
  for (const auto& [key, count] :
       {std::pair(PMIX_LOCAL_SIZE, &found.local_ranks), std::pair(PMIX_JOB_SIZE, &found.ranks)}) {
    pmix_value_t* value = nullptr;
    if (PMIX_FUNCTION(PMIx_Get)(&process, key, nullptr, 0, &value) != PMIX_SUCCESS) continue;
    if (value->type == PMIX_UINT32) *count = value->data.uint32;
    std::free(value);
  }
  PMIX_FUNCTION(PMIx_Finalize)(nullptr, 0);  // calls are counted, so MPI's connection stays
}

#else

void ask_pmix(place& /*found*/) {}

#endif

// The program may change its environment while our thread reports.
const identity at_load = identity_in(environ);
std::atomic<const place*> asked;

}  // namespace

long local_ranks() noexcept {
  static const place answer = [] {
    place found = identity_in(environ).place;
    if (found.local_ranks < 0) ask_pmix(found);
    return found;
  }();
  asked = &answer;
  return std::max(answer.local_ranks, 1L);
}

identity own_identity() noexcept {
  identity who = at_load;
  if (const place* better = asked) who.place = *better;
  return who;
}

}  // namespace pindown::job
