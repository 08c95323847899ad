// Registration as UCP does it, over the `self` domain, which costs nothing.
#include <ucp/api/ucp.h>
extern "C" {
#include <ucs/datastruct/pgtable.h>
}

#include <vector>

#include "support.hpp"

namespace bench {
namespace {

// Under `pindown run` with PINDOWN_UCX_SELF, this goes through the plugin.
void ucp_map_and_unmap(benchmark::State& state) {
  ucp_params_t features{};
  features.field_mask = UCP_PARAM_FIELD_FEATURES;
  features.features = UCP_FEATURE_RMA;
  ucp_context_h context = nullptr;
  require(ucp_init(&features, nullptr, &context) == UCS_OK, "ucp_init");
  const auto use = [context](char* address, size_t length) {
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = address;
    params.length = length;
    ucp_mem_h handle = nullptr;
    require(ucp_mem_map(context, &params, &handle) == UCS_OK, "ucp_mem_map");
    ucp_mem_unmap(context, handle);
  };
  const size_t count = state.range(0);
  const Memory memory(count * kStride);
  for (size_t i = 0; i < count; ++i) use(memory.data() + i * kStride, kRegion);
  measure(state, [&, random = Random(1)]() mutable { use(memory.data() + pick(count, random), kRequest); });
  ucp_cleanup(context);
}
BENCHMARK(ucp_map_and_unmap)->UseRealTime()->Arg(1)->Arg(1'000);

// UCP inlines a lookup with no lock, from a header that it does not install. This is the least that such a
// lookup does: UCX's own page table, a check of the end, and a plain count.
void inline_lookup(benchmark::State& state) {
  struct Region : ucs_pgt_region_t {
    volatile uint32_t holds;
  };
  ucs_pgtable_t table{};
  ucs_pgtable_init(
      &table, [](const ucs_pgtable_t*) { return new ucs_pgt_dir_t; },
      [](const ucs_pgtable_t*, ucs_pgt_dir_t* dir) { delete dir; });
  const size_t count = state.range(0);
  const Memory memory(count * kStride);
  std::vector<Region> regions(count);
  auto at = reinterpret_cast<uintptr_t>(memory.data());
  for (Region& region : regions) {
    region.start = at;
    region.end = at + kRegion;
    at += kStride;
    require(ucs_pgtable_insert(&table, &region) == UCS_OK, "ucs_pgtable_insert");
  }
  char* const base = memory.data();
  const auto hit = [&table, count, base ](Random & random) __attribute__((always_inline)) {
    const auto address = reinterpret_cast<uintptr_t>(base + pick(count, random));
    auto* region = static_cast<Region*>(ucs_pgtable_lookup(&table, address));
    require(region != nullptr && address + kRequest <= region->end, "ucs_pgtable_lookup");
    region->holds = region->holds + 1;
    region->holds = region->holds - 1;
  };
  measure(state, AtRandom(hit));
  for (Region& region : regions) ucs_pgtable_remove(&table, &region);
  ucs_pgtable_cleanup(&table);
}
BENCHMARK(inline_lookup)->Name("hit")->UseRealTime()->Arg(1)->Arg(1'000)->Arg(100'000);

}  // namespace
}  // namespace bench
