#include "plugin/ucx/guard_trial.hpp"

#include <sys/mman.h>

#include "base/range.hpp"
#include "base/system.hpp"

namespace pindown::ucx {
namespace {

using detail::page_size;

// `use` has UCX look a page up, and returns whether that worked.
template <typename Use>
bool passes(Use use) {
  constexpr int kDiscardLocked = 24;  // advice that UCX's own hooks ignore
  void* page = mmap(nullptr, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return false;
  bool passed = use(page);
  const Guard::TrialCounts first = Guard::trial_counts();
  passed = passed && first.registrations > 0 && use(page) && use(page);
  const Guard::TrialCounts again = Guard::trial_counts();
  passed = passed && again.registrations == first.registrations && again.hits > first.hits;
  // Every monitor sees one of these, whatever the kernel makes of them.
  munlock(page, page_size());
  madvise(page, page_size(), kDiscardLocked);
  detail::raw_syscall(SYS_madvise, page, page_size(), MADV_DONTNEED);
  passed = passed && use(page) && Guard::trial_counts().registrations > again.registrations;
  munmap(page, page_size());
  return passed;
}

}  // namespace

void try_on_a_copy_of(Guard& guard, const uintptr_t* params) noexcept {
  const CacheParams layout(guard.library().major, guard.library().minor);
  const auto succeed = [](uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t) -> uintptr_t {
    return UCS_OK;
  };
  CacheOps idle{succeed, succeed, {}};
  idle.rest.fill(succeed);
  std::array<uintptr_t, 16> copy{};
  std::copy_n(params, layout.max_unreleased + 1, copy.begin());
  copy[layout.ops] = reinterpret_cast<uintptr_t>(&idle);

  guard.begin_trial();
  void* cache = nullptr;
  if (guard.create(copy.data(), "pindown_trial", nullptr, &cache) != UCS_OK) return guard.end_trial(false);
  const auto put = guard.library().find<void(void*, void*)>("ucs_rcache_region_put");
  const bool passed = passes([&](void* page) {
    void* region = nullptr;
    const auto address = reinterpret_cast<uintptr_t>(page);
    const auto result = reinterpret_cast<uintptr_t>(&region);
    const ucs_status_t status =
        layout.get_takes_alignment
            ? guard.get(cache, address, page_size(), page_size(), PROT_READ, 0, result, 0)
            : guard.get(cache, address, page_size(), PROT_READ, 0, result, 0, 0);
    if (status == UCS_OK) put(cache, region);
    return status == UCS_OK;
  });
  guard.destroy(cache);
  guard.end_trial(passed);
}

void try_on_a_context(Guard& guard, ucp_context_h context) noexcept {
  if (!guard.is_untried() || guard.library().known()) return;
  guard.begin_trial();
  guard.end_trial(passes([&](void* page) {
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = page;
    params.length = page_size();
    ucp_mem_h handle = nullptr;
    return UCX_FUNCTION(guard.library(), ucp_mem_map)(context, &params, &handle) == UCS_OK &&
           UCX_FUNCTION(guard.library(), ucp_mem_unmap)(context, handle) == UCS_OK;
  }));
}

}  // namespace pindown::ucx
