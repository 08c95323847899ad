// Whole patterns of use over real pins, which are io_uring's. No data moves, so the time is the cost of
// registration alone.
#include <pindown/pindown.hpp>

#include "field.hpp"

namespace bench {
namespace {

class Run {
 public:
  explicit Run(benchmark::State& state, Limits limits = {})
      : state_(state), peer_(counting_backend(), limits) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    state_.counters["pins"] = pins_;
    state_.counters["mib_pinned"] = bytes_ / kMiB;
    state_.counters["hit_rate"] = 1 - pins_ / uses_;
  }

  void send(char* address, size_t length) {
    ++uses_;
    use(peer_.ref(), address, length);
  }

 private:
  pindown_backend counting_backend() {
    pindown_backend counting = free_backend();
    counting.context = this;
    counting.pin = [](void* self, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
      Run& run = *static_cast<Run*>(self);
      ++run.pins_;
      run.bytes_ += static_cast<double>(length);
      return run.real_.pin(run.real_.context, addr, length, iova, access, handle);
    };
    counting.unpin = [](void* self, void* handle) {
      const Run& run = *static_cast<Run*>(self);
      run.real_.unpin(run.real_.context, handle);
    };
    return counting;
  }

  benchmark::State& state_;
  double uses_ = 0;
  double pins_ = 0;
  double bytes_ = 0;
  pindown::Uring uring_;
  const pindown_backend real_ = uring_.backend();
  const Peer peer_;
};

// Six faces of 256 KiB go out and six come in, at each step.
void work_halo(benchmark::State& state) {
  const Memory grid(24 * kMiB, MAP_POPULATE);
  Run run(state);
  for (auto _ : state) {
    for (size_t face = 0; face < 12; ++face) run.send(grid.data() + face * 2 * kMiB + 64, 256 * kKiB);
  }
}
BENCHMARK(work_halo)->UseRealTime()->Iterations(1'000);

// Each iteration is one pass over an array.
void passes(benchmark::State& state, size_t array, size_t window, size_t step) {
  const Memory memory(array + kMiB, MAP_POPULATE);
  Run run(state);
  for (auto _ : state) {
    for (size_t at = 0; at + window <= array; at += step) run.send(memory.data() + 64 + at, window);
  }
}
void work_sliding_window(benchmark::State& state) { passes(state, 32 * kMiB, kMiB, 64 * kKiB); }
BENCHMARK(work_sliding_window)->UseRealTime()->Iterations(4);
void work_pipeline(benchmark::State& state) { passes(state, 32 * kMiB, 64 * kKiB, 64 * kKiB); }
BENCHMARK(work_pipeline)->UseRealTime()->Iterations(4);

// Each message has a buffer of its own, which returns to the kernel.
void work_fresh_buffers(benchmark::State& state) {
  Run run(state);
  for (auto _ : state) {
    const Memory buffer(256 * kKiB, 0);
    buffer.touch();
    run.send(buffer.data(), buffer.size());
  }
}
BENCHMARK(work_fresh_buffers)->UseRealTime()->Iterations(2'000);

// Between uses of 32 small buffers come three large ones, which are more than the budget holds.
void work_hot_set_and_stream(benchmark::State& state) {
  constexpr size_t kLarge = 8 * kMiB;
  const Memory hot(32 * (128 * kKiB), MAP_POPULATE);
  const Memory stream(16 * kLarge, MAP_POPULATE);
  Run run(state, {.bytes = 20 * kMiB});
  size_t next = 0;
  for (auto _ : state) {
    for (size_t at = 0; at < hot.size(); at += 128 * kKiB) run.send(hot.data() + at, 64 * kKiB);
    for (int i = 0; i < 3; ++i) run.send(stream.data() + next++ % 16 * kLarge, kLarge - 64 * kKiB);
  }
}
BENCHMARK(work_hot_set_and_stream)->UseRealTime()->Iterations(100);

}  // namespace
}  // namespace bench
