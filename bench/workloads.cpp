// Whole patterns of use over the model of a card. No data is sent, so the time is that of registration alone.
#include <cstring>

#include "card.hpp"
#include "field.hpp"

namespace bench {
namespace {

class Run {
 public:
  explicit Run(benchmark::State& state, Limits limits = {}) : state_(state), peer_(card_backend(), limits) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() {
    const auto pins = static_cast<double>(card_.pins);
    state_.counters["pins"] = pins;
    state_.counters["mib_pinned"] = static_cast<double>(card_.bytes) / kMiB;
    state_.counters["hit_rate"] = 1 - pins / std::max(uses_, 1.0);
  }

  void send(char* address, size_t length) {
    ++uses_;
    use(peer_.ref(), address, length);
  }

 private:
  pindown_backend card_backend() {
    pindown_backend backend = free_backend();
    backend.context = &card_;
    backend.pin = [](void* card, void* addr, size_t length, uint64_t, unsigned, void** handle) {
      return static_cast<Card*>(card)->pin(addr, length, handle);
    };
    backend.unpin = [](void* card, void* handle) { static_cast<Card*>(card)->unpin(handle); };
    return backend;
  }

  benchmark::State& state_;
  double uses_ = 0;
  Card card_;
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

// Requests of this many KiB, anywhere in an array, until each byte has been asked for 20 times on average.
void work_random(benchmark::State& state) {
  const Memory array(64 * kMiB, MAP_POPULATE);
  const size_t length = state.range(0) * kKiB;
  Random random(1);
  Run run(state);
  for (auto _ : state) {
    for (size_t asked = 0; asked < 20 * array.size(); asked += length)
      run.send(array.data() + (random.next() >> 20) % (array.size() - length), length);
  }
}
BENCHMARK(work_random)->UseRealTime()->Iterations(1)->Arg(64)->Arg(1024);

// A time step sends the same buffers in the same order. They are this many percent of the budget.
void work_loop(benchmark::State& state) {
  constexpr size_t kBuffer = 256 * kKiB;
  const Memory buffers(2 * state.range(0) * 2 * kBuffer, MAP_POPULATE);
  Run run(state, {.bytes = 200 * kBuffer});
  for (auto _ : state) {
    for (size_t at = 0; at < buffers.size(); at += 2 * kBuffer) run.send(buffers.data() + at, kBuffer);
  }
}
BENCHMARK(work_loop)->UseRealTime()->Iterations(40)->Arg(102)->Arg(110);

// Each step allocates, fills, registers and frees two arrays. The arguments are their size in KiB, and the
// percent by which it may fall short.
void temporaries(benchmark::State& state) {
  const size_t most = state.range(0) * kKiB;
  Random random(1);
  Run run(state);
  for (auto _ : state) {
    const size_t bytes = most - (random.next() >> 32) % (most * state.range(1) / 100 + 1);
    const std::array arrays{std::malloc(bytes), std::malloc(bytes)};
    for (void* array : arrays) run.send(static_cast<char*>(std::memset(array, 1, bytes)), bytes);
    for (void* array : arrays) std::free(array);
  }
}
BENCHMARK(temporaries)->UseRealTime()->Args({256, 0})->Iterations(4000);
BENCHMARK(temporaries)->UseRealTime()->Args({4096, 0})->Args({4096, 25})->Args({4096, 75})->Iterations(2000);
BENCHMARK(temporaries)->UseRealTime()->Args({65536, 0})->Args({65536, 25})->Iterations(24);

// One allocation of this many bytes and its release, in a process that has a cache.
void small_allocation(benchmark::State& state) {
  const Run run(state);
  const size_t bytes = state.range(0);
  for (auto _ : state) {
    void* volatile block = std::malloc(bytes);
    std::free(block);
  }
}
BENCHMARK(small_allocation)->UseRealTime()->Arg(32)->Arg(4096)->Arg(100'000);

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
