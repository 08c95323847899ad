// The cost of a hit: acquire, handle and release, over a backend that costs nothing.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "field.hpp"

namespace bench {
namespace {

std::unique_ptr<Field> shared_field;

void set_up(const benchmark::State& state) {
  shared_field = std::make_unique<Field>(state.range(0));
  shared_field->fill();
}
void tear_down(const benchmark::State& /*state*/) { shared_field.reset(); }

[[gnu::always_inline]] inline auto random_hits(const benchmark::State& state) {
  const Peer::Ref peer = shared_field->peer.ref();
  char* const base = shared_field->memory.data();
  const size_t count = shared_field->count;
  const auto hit = [=](Random & random) __attribute__((always_inline)) {
    use(peer, base + pick(count, random), kRequest);
  };
  return AtRandom(hit, state.thread_index() + 1);
}

void hit(benchmark::State& state) { measure(state, random_hits(state)); }
BENCHMARK(hit)->Setup(set_up)->Teardown(tear_down)->UseRealTime()->Apply(
    regions_up_to_limit<1, 1'000, 10'000, 100'000, 1'000'000>);
BENCHMARK(hit)->Setup(set_up)->Teardown(tear_down)->UseRealTime()->Threads(2)->Apply(
    regions_up_to_limit<1, 1'000>);

// Each sample includes one reading of the clock.
void hit_tail(benchmark::State& state) {
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::duration> samples(state.max_iterations);
  Random random(1);
  auto sample = samples.begin();
  for (auto _ : state) {
    char* address = shared_field->memory.data() + pick(shared_field->count, random);
    const auto start = Clock::now();
    use(shared_field->peer.ref(), address, kRequest);
    *sample++ = Clock::now() - start;
  }
  std::ranges::sort(samples);
  for (const auto& [name, thousandths] : {std::pair{"p50_ns", 500}, {"p99_ns", 990}, {"p999_ns", 999}}) {
    state.counters[name] = static_cast<double>(samples[samples.size() * thousandths / 1000].count());
  }
}
BENCHMARK(hit_tail)->Setup(set_up)->Teardown(tear_down)->Iterations(500'000)->Apply(
    regions_up_to_limit<1'000, 100'000>);

// Another thread maps and unmaps memory that the cache does not hold. Instructions are not counted: a step
// at a time, UCX would never catch up with the unmaps.
void hit_beside_unmaps(benchmark::State& state) {
  const std::jthread unmapper([](const std::stop_token& stop) {
    while (!stop.stop_requested()) const Memory unrelated(64 * kKiB, 0);
  });
  auto next_hit = random_hits(state);
  for (auto _ : state) next_hit();
}
BENCHMARK(hit_beside_unmaps)->Setup(set_up)->Teardown(tear_down)->UseRealTime()->Arg(1'000);

}  // namespace
}  // namespace bench
