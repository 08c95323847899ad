#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "plugin/job/job.hpp"
#include "plugin/supported.hpp"

#ifdef PINDOWN_HAS_PMIX
#include <pmix.h>
#endif

namespace pindown::job {
namespace {

std::optional<uint32_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  uint32_t number = 0;
  if (text == nullptr || std::from_chars(text, text + std::strlen(text), number).ec != std::errc())
    return std::nullopt;
  return number;
}

Place from_environment() {
  return {number_in("PMIX_RANK"), number_in("OMPI_COMM_WORLD_LOCAL_SIZE").value_or(1)};
}

#ifdef PINDOWN_HAS_PMIX

// Such an Open MPI has a PMIx of its own inside. A second connection's end would count as the rank's end.
bool connected_through_another_copy() {
  return PMIx_Initialized() == 0 && std::ranges::any_of(plugin::kOpenMpis, [](const plugin::OpenMpi& mpi) {
           return dlopen(mpi.opal_library, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
         });
}

Place from_pmix() {
  Place found = from_environment();
  pmix_proc_t process{};
  if (std::getenv("PMIX_NAMESPACE") == nullptr || connected_through_another_copy() ||
      PMIx_Init(&process, nullptr, 0) != PMIX_SUCCESS) {
    return found;
  }
  found.rank = process.rank;
  process.rank = PMIX_RANK_WILDCARD;
  pmix_value_t* value = nullptr;
  if (PMIx_Get(&process, PMIX_LOCAL_SIZE, nullptr, 0, &value) == PMIX_SUCCESS) {
    if (value->type == PMIX_UINT32) found.local_ranks = value->data.uint32;
    std::free(value);
  }
  PMIx_Finalize(nullptr, 0);  // calls are counted, so MPI's connection stays
  return found;
}

#else

Place from_pmix() { return from_environment(); }

#endif

std::atomic<const Place*> asked;

}  // namespace

Place place() noexcept {
  static const Place answer = from_pmix();
  asked = &answer;
  return answer;
}

Place known_place() { return asked != nullptr ? *asked : from_environment(); }

}  // namespace pindown::job
