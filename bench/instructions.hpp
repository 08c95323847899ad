// Counts the instructions of a piece of work, outside the kernel. Virtual machines often have no counter for
// that, so the processor's trap flag raises a signal after each. There is no count on other processors.
#pragma once

#include <benchmark/benchmark.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace bench {

// It is slow, so it runs only if BENCH_INSTRUCTIONS is set. The count is the mean of several rounds, and
// includes the few instructions of their loop.
template <typename Work>
void count_instructions([[maybe_unused]] benchmark::State& state, [[maybe_unused]] Work work) {
#if defined(__x86_64__)
  constexpr int kRounds = 32;
  static std::atomic<uint64_t> steps;
  if (std::getenv("BENCH_INSTRUCTIONS") == nullptr || state.threads() > 1 ||
      std::signal(SIGTRAP, [](int) { ++steps; }) == SIG_ERR)
    return;
  // The stack pointer first leaves the 128 bytes that the function may be using below it.
  const auto flip_trap_flag = [] {
    asm volatile("lea -128(%%rsp), %%rsp; pushfq; xorq $0x100, (%%rsp); popfq; lea 128(%%rsp), %%rsp" ::
                     : "memory", "cc");
  };
  steps = 0;
  flip_trap_flag();
  for (int round = 0; round < kRounds; ++round) work();
  flip_trap_flag();
  state.counters["instructions"] = static_cast<double>(steps) / kRounds;
#endif
}

// Times the work, and then counts its instructions.
template <typename Work>
[[gnu::always_inline]] inline void measure(benchmark::State& state, Work work) {
  for (auto _ : state) work();
  count_instructions(state, work);
}

}  // namespace bench
