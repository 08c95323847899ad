// What the cache's rarer operations cost, at a usual size and at ten times that. The backend pins nothing.
#include <benchmark/benchmark.h>
#include <sys/mman.h>

#include <latch>
#include <pindown/space.hpp>
#include <thread>

#include "support.hpp"

namespace {

using pindown::Access;
const size_t kPage = getpagesize();
constexpr pindown::Options kUnlimited{.max_bytes = PINDOWN_UNLIMITED};

// Every other page of a mapping that is never touched.
pindown::Bytes page(size_t index) {
  static const char* const base = static_cast<char*>(mmap(
      nullptr, size_t{16} << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  return {base + 2 * index * kPage, kPage};
}

void use(pindown::Cache& cache, size_t index, Access access = Access::local_write) {
  cache.acquire(page(index), access).reset();
}

void count_each(benchmark::State& state, size_t operations) {
  state.counters["each"] = {static_cast<double>(operations),
                            benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert};
}

void miss_among_iovas_of_one_buffer(benchmark::State& state) {
  for ([[maybe_unused]] auto round : state) {
    pindown::Cache cache(bench::free_backend(), kUnlimited);
    for (int64_t i = 1; i <= state.range(0); ++i)
      cache.acquire(page(0), Access::local_write, {.iova = i << 21}).reset();
  }
  count_each(state, state.range(0));
}

void drain_of_a_held_slot(benchmark::State& state) {
  for ([[maybe_unused]] auto round : state) {
    pindown::Space space(bench::free_backend(), kUnlimited);
    std::vector<pindown::Registration> held;
    for (int64_t i = 0; i < state.range(0); ++i) {
      space.add_slot(i << 21, page(i));
      held.push_back(space.acquire(i << 21, 1, Access::local_write));
    }
    for (int64_t i = state.range(0); i-- != 0;)
      space.drain_slot(
          i << 21, [](void*) {}, nullptr);
  }
  count_each(state, state.range(0));
}

void eviction_among_regions_with_no_bytes(benchmark::State& state) {
  pindown_backend backend = bench::free_backend();
  backend.modes = backend.on_demand_modes = PINDOWN_ACCESS_ON_DEMAND;
  pindown::Cache cache(backend, {.max_bytes = 16 * kPage});
  for (int64_t i = 0; i < state.range(0); ++i) use(cache, 1024 + i, Access::on_demand);
  size_t next = 0;
  for ([[maybe_unused]] auto round : state) use(cache, next++ % 1024);
  count_each(state, 1);
}

void miss_after_threads_have_ended(benchmark::State& state) {
  constexpr size_t kRegions = 100'000;
  pindown::Cache cache(bench::free_backend(), kUnlimited);
  for (size_t i = 0; i < kRegions; ++i) use(cache, i);
  std::latch all(state.range(0));
  std::vector<std::jthread> threads(state.range(0));
  for (std::jthread& thread : threads) thread = std::jthread([&] { use(cache, 0), all.arrive_and_wait(); });
  threads.clear();
  for ([[maybe_unused]] auto round : state) {
    use(cache, kRegions);
    cache.flush(page(kRegions));
  }
  count_each(state, 1);
}

}  // namespace

BENCHMARK(miss_among_iovas_of_one_buffer)->Arg(1'000)->Arg(10'000);
BENCHMARK(drain_of_a_held_slot)->Arg(400)->Arg(4'000);
BENCHMARK(eviction_among_regions_with_no_bytes)->Arg(100'000)->Arg(1'000'000);
BENCHMARK(miss_after_threads_have_ended)->Arg(50)->Arg(500);
