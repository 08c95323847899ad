// The cost of regions' coming and going, over a backend that costs nothing.
#include <malloc.h>
#include <unistd.h>

#include <chrono>
#include <fstream>

#include "field.hpp"

namespace bench {
namespace {

template <typename Work>
void time_per_region(benchmark::State& state, Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  state.SetIterationTime(taken.count() / static_cast<double>(state.range(0)));
}

void per_region(benchmark::internal::Benchmark* family) {
  family->UseManualTime()->Iterations(2)->Apply(regions_up_to_limit<1'000, 10'000, 100'000, 1'000'000>);
}

void miss(benchmark::State& state) {
  Field(1).fill();  // a monitor may start only at the first miss
  for (auto _ : state) {
    const Field field(state.range(0));
    time_per_region(state, [&] { field.fill(); });
  }
  const Field field(1'000);
  size_t next = 0;
  const auto miss_next = [&] { use(field.peer.ref(), field.memory.data() + next++ * kStride, kRegion); };
  while (next < field.count / 2) miss_next();
  count_instructions(state, miss_next);
}
BENCHMARK(miss)->Apply(per_region);

// One call discards every region's pages, and the next acquire deals with them.
void invalidate_at_once(benchmark::State& state) {
  for (auto _ : state) {
    const Field field(state.range(0));
    field.fill();
    time_per_region(state, [&] {
      madvise(field.memory.data(), field.memory.size(), MADV_DONTNEED);
      use(field.peer.ref(), field.memory.data(), kRegion);
    });
  }
}
BENCHMARK(invalidate_at_once)->Apply(per_region);

// Each region is unmapped by a call of its own, and the cache is called after each.
void invalidate_in_turn(benchmark::State& state) {
  for (auto _ : state) {
    const Field field(state.range(0) + 1);
    field.fill();
    char* const last = field.memory.data() + state.range(0) * kStride;
    time_per_region(state, [&] {
      for (char* at = field.memory.data(); at < last; at += kStride) {
        require(mmap(at, kStride, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1,
                     0) == at,
                "mmap");
        use(field.peer.ref(), last, kRegion);
      }
    });
  }
}
BENCHMARK(invalidate_in_turn)->Apply(per_region)->Iterations(1);

// Every acquire misses and evicts.
void evict(benchmark::State& state) {
  const Field field(4'000, {.regions = 1'000});
  size_t next = 0;
  for (auto _ : state) use(field.peer.ref(), field.memory.data() + next++ % field.count * kStride, kRegion);
}
BENCHMARK(evict)->UseRealTime();

double resident_bytes() {
  malloc_trim(0);
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return static_cast<double>(pages * getpagesize());
}

// Each region is hit as well, so that the counts of one thread are included.
void memory(benchmark::State& state) {
  for (auto _ : state) {
    const Field field(state.range(0));
    const double before = resident_bytes();
    field.fill();
    field.fill();
    state.counters["bytes_a_region"] = (resident_bytes() - before) / static_cast<double>(field.count);
  }
}
BENCHMARK(memory)->Iterations(1)->Apply(regions_up_to_limit<10'000, 100'000>);

// The argument is the region's size in KiB.
void sized_hit(benchmark::State& state) {
  const Memory memory(state.range(0) * kKiB);
  const Peer peer(free_backend(), {});
  const double before = resident_bytes();
  use(peer.ref(), memory.data(), memory.size());
  state.counters["bytes"] = resident_bytes() - before;
  const Peer::Ref ref = peer.ref();
  char* const base = memory.data();
  const size_t mask = memory.size() / 2 - 1;
  const auto hit = [=](Random & random) __attribute__((always_inline)) {
    use(ref, base + ((random.next() >> 20) & mask), kRequest);
  };
  measure(state, AtRandom(hit));
}
BENCHMARK(sized_hit)->UseRealTime()->Arg(16)->Arg(64 << 20);

void sized_cycle(benchmark::State& state) {
  const Peer peer(free_backend(), {});
  for (auto _ : state) {
    const Memory memory(state.range(0) * kKiB);
    use(peer.ref(), memory.data(), memory.size());
  }
}
BENCHMARK(sized_cycle)->UseRealTime()->Arg(16)->Arg(64 << 20);

// The argument is how often each mapping is used.
void map_touch_acquire_unmap(benchmark::State& state) {
  const Peer peer(free_backend(), {});
  measure(state, [&] {
    const Memory memory(64 * kKiB, 0);
    memory.touch();
    for (int64_t uses = 0; uses < state.range(0); ++uses) use(peer.ref(), memory.data(), memory.size());
  });
}
BENCHMARK(map_touch_acquire_unmap)->UseRealTime()->Arg(1)->Arg(2);

// 64 KiB of a touched array are discarded and used again. The argument is the array's size in MiB.
void array_miss(benchmark::State& state) {
  const Peer peer(free_backend(), {});
  const Memory array(state.range(0) * kMiB);
  madvise(array.data(), array.size(), MADV_NOHUGEPAGE);
  array.touch();
  for (auto _ : state) {
    use(peer.ref(), array.data(), 64 * kKiB);
    madvise(array.data(), 64 * kKiB, MADV_DONTNEED);
  }
}
BENCHMARK(array_miss)->UseRealTime()->Arg(1)->Arg(1024)->Iterations(5'000);

// A new mapping is used once. The argument is the number of mappings below it.
void crowded_cycle(benchmark::State& state) {
  const Peer peer(free_backend(), {});
  const size_t page = getpagesize();
  const Memory crowd((state.range(0) + 18) * page);
  for (int64_t i = 1; i < state.range(0); i += 2) mprotect(crowd.data() + i * page, page, PROT_NONE);
  char* const hole = crowd.data() + (state.range(0) + 1) * page;
  munmap(hole - page, 18 * page);
  for (auto _ : state) {
    require(mmap(hole, 16 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == hole,
            "mmap");
    use(peer.ref(), hole, 16 * page);
    munmap(hole, 16 * page);
  }
}
BENCHMARK(crowded_cycle)->UseRealTime()->Arg(100)->Arg(10'000);

}  // namespace
}  // namespace bench
