// Hits that only pindown has: with an iova, with a mode, and by guest address. The work is that of hits.cpp.
#include <pindown/space.h>

#include "field.hpp"

namespace bench {
namespace {

constexpr unsigned kWrite = PINDOWN_ACCESS_LOCAL_WRITE;

// `acquire` takes a region's number, an offset in it, a length and the place for the result.
template <typename Acquire>
[[gnu::always_inline]] inline void measure_hits(benchmark::State& state, pindown_cache* cache,
                                                Acquire acquire) {
  const auto use = [=](size_t offset, size_t length) __attribute__((always_inline)) {
    pindown_region* region;
    require(acquire(offset, length, &region) == 0, "acquire");
    benchmark::DoNotOptimize(pindown_region_handle(region));
    pindown_release(cache, region);
  };
  const size_t count = state.range(0);
  for (size_t i = 0; i < count; ++i) use(i * kStride, kRegion);
  const auto hit = [=](Random & random) __attribute__((always_inline)) {
    use(pick(count, random), kRequest);
  };
  measure(state, AtRandom(hit));
}

void counts(benchmark::internal::Benchmark* family) {
  family->UseRealTime()->Arg(1)->Arg(1'000)->Arg(16'000);
}

void placed_plainly(benchmark::State& state) {
  const Field field(state.range(0));
  measure_hits(
      state, field.peer.ref().cache,
      [ cache = field.peer.ref().cache, base = field.memory.data() ](
          size_t offset, size_t length, pindown_region * *region) __attribute__((always_inline)) {
        return pindown_acquire(cache, base + offset, length, kWrite, region);
      });
}
BENCHMARK(placed_plainly)->Apply(counts);

void placed_with_a_mode(benchmark::State& state) {
  const Field field(state.range(0));
  measure_hits(
      state, field.peer.ref().cache,
      [ cache = field.peer.ref().cache, base = field.memory.data() ](
          size_t offset, size_t length, pindown_region * *region) __attribute__((always_inline)) {
        return pindown_acquire(cache, base + offset, length, kWrite | PINDOWN_ACCESS_RELAXED_ORDERING,
                               region);
      });
}
BENCHMARK(placed_with_a_mode)->Apply(counts);

// The device's addresses count from the start of the memory.
void placed_with_an_iova(benchmark::State& state) {
  const Field field(state.range(0));
  measure_hits(
      state, field.peer.ref().cache,
      [ cache = field.peer.ref().cache, base = field.memory.data() ](
          size_t offset, size_t length, pindown_region * *region) __attribute__((always_inline)) {
        return pindown_acquire_iova(cache, base + offset, length, offset, kWrite, region);
      });
}
BENCHMARK(placed_with_an_iova)->Apply(counts);

// Every region has the same pages, under an iova of its own.
void placed_as_one_buffer(benchmark::State& state) {
  const Field field(1);
  measure_hits(
      state, field.peer.ref().cache,
      [ cache = field.peer.ref().cache, base = field.memory.data() ](
          size_t offset, size_t length, pindown_region * *region) __attribute__((always_inline)) {
        return pindown_acquire_iova(cache, base + offset % kStride, length, offset, kWrite, region);
      });
}
BENCHMARK(placed_as_one_buffer)->Apply(counts);

// The guest's memory is in slots of 2 MiB.
void placed_in_a_space(benchmark::State& state) {
  constexpr size_t kSlot = 2 * kMiB;
  const Memory memory((state.range(0) * kStride / kSlot + 1) * kSlot);
  const pindown_backend backend = free_backend();
  const pindown_options options{sizeof(options), 0, 0, PINDOWN_UNLIMITED, PINDOWN_UNLIMITED, 0, 0, 0};
  pindown_space* space = nullptr;
  require(pindown_space_create(&backend, &options, &space) == 0, "create");
  for (size_t guest = 0; guest < memory.size(); guest += kSlot)
    require(pindown_space_add_slot(space, guest, memory.data() + guest, kSlot) == 0, "add_slot");
  measure_hits(
      state, pindown_space_cache(space),
      [space](size_t guest, size_t length, pindown_region * *region) __attribute__((always_inline)) {
        return pindown_space_acquire(space, guest, length, kWrite, region);
      });
  pindown_space_destroy(space);
}
BENCHMARK(placed_in_a_space)->Apply(counts);

}  // namespace
}  // namespace bench
