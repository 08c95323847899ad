#include "plugin/job/place.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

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

// Slurm lists every node's tasks: "4(x2),3" is two nodes with four each, and one with three.
std::optional<uint32_t> slurm_tasks_here() {
  const char* list = std::getenv("SLURM_STEP_TASKS_PER_NODE");
  std::optional<uint32_t> nodes_before = number_in("SLURM_NODEID");
  for (uint32_t tasks = 0, nodes = 1; list != nullptr && nodes_before; nodes = 1) {
    if (std::sscanf(list, "%u(x%u)", &tasks, &nodes) < 1) break;
    if (*nodes_before < nodes) return tasks;
    *nodes_before -= nodes;
    list = std::strchr(list, ',');
    if (list != nullptr) ++list;
  }
  return std::nullopt;
}

// Slurm comes last: mpirun starts its daemons as Slurm's tasks, and the ranks inherit their variables.
Place from_environment() {
  if (const auto rank = number_in("OMPI_COMM_WORLD_RANK"))
    return {rank, number_in("OMPI_COMM_WORLD_SIZE"), number_in("OMPI_COMM_WORLD_LOCAL_SIZE")};
  if (const auto local = number_in("MPI_LOCALNRANKS"))  // Hydra
    return {number_in("PMI_RANK") ? number_in("PMI_RANK") : number_in("PMI_ID"), number_in("PMI_SIZE"),
            local};
  if (const auto rank = number_in("MV2_COMM_WORLD_RANK"))
    return {rank, number_in("MV2_COMM_WORLD_SIZE"), number_in("MV2_COMM_WORLD_LOCAL_SIZE")};
  if (const auto rank = number_in("PALS_RANKID")) {
    for (const auto local : {number_in("PALS_LOCAL_SIZE"), number_in("PMI_LOCAL_SIZE")}) {
      if (local) return {rank, number_in("PMI_SIZE"), local};
    }
  }
  // Flux does not say how many are here. It spreads them evenly unless it is told otherwise.
  if (const auto ranks = number_in("FLUX_JOB_SIZE"); ranks && number_in("FLUX_TASK_RANK")) {
    const uint32_t nodes = std::max(number_in("FLUX_JOB_NNODES").value_or(1), 1U);
    return {number_in("FLUX_TASK_RANK"), ranks, (*ranks + nodes - 1) / nodes};
  }
  const auto rank = number_in("PMIX_RANK") ? number_in("PMIX_RANK") : number_in("PALS_RANKID");
  const char* job = std::getenv("PMIX_NAMESPACE");
  if (job != nullptr && std::strncmp(job, "slurm", 5) != 0) return {rank, {}, {}};
  if (const auto ranks = number_in("SLURM_STEP_NUM_TASKS"))
    return {number_in("SLURM_PROCID"), ranks, slurm_tasks_here()};
  return {rank, {}, {}};
}

#ifdef PINDOWN_HAS_PMIX

#define PMIX_FUNCTION(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

void ask_pmix(Place& found) {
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

void ask_pmix(Place& /*found*/) {}

#endif

std::atomic<const Place*> asked;

}  // namespace

Place place() noexcept {
  static const Place answer = [] {
    Place found = from_environment();
    if (!found.local_ranks) ask_pmix(found);
    return found;
  }();
  asked = &answer;
  return answer;
}

Place known_place() noexcept { return asked != nullptr ? *asked : from_environment(); }

}  // namespace pindown::job
