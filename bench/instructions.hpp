// Counts the instructions of a piece of work, outside the kernel. Virtual machines often have no counter for
// that, so the processor's trap flag raises a signal after each. There is no count on other processors.
#pragma once

#include <benchmark/benchmark.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace bench {

// It is slow, so it runs only if BENCH_INSTRUCTIONS is set. The count is the mean of several rounds, and
// includes the few instructions of their loop. Work of more than about 10,000 instructions gets no count.
template <typename Work>
void count_instructions([[maybe_unused]] benchmark::State& state, [[maybe_unused]] Work work) {
#if defined(__x86_64__)
  constexpr int kRounds = 32;
  constexpr uint64_t kMostSteps = uint64_t{kRounds} * 10'000;
  constexpr greg_t kTrapFlag = 0x100;
  static std::atomic<uint64_t> steps;
  struct sigaction on_step {};
  on_step.sa_flags = SA_SIGINFO;
  on_step.sa_sigaction = [](int, siginfo_t*, void* context) {
    if (++steps == kMostSteps) static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL] &= ~kTrapFlag;
  };
  if (std::getenv("BENCH_INSTRUCTIONS") == nullptr || state.threads() > 1 ||
      sigaction(SIGTRAP, &on_step, nullptr) != 0)
    return;
  // The stack pointer first leaves the 128 bytes that the function may be using below it.
  work();  // a thread that the work starts must start here, since libc blocks every signal to do that
  steps = 0;
  asm volatile(
      "lea -128(%%rsp), %%rsp; pushfq; orq %0, (%%rsp); popfq; lea 128(%%rsp), %%rsp" ::"i"(kTrapFlag)
      : "memory", "cc");
  for (int round = 0; round < kRounds; ++round) work();
  asm volatile(
      "lea -128(%%rsp), %%rsp; pushfq; andq %0, (%%rsp); popfq; lea 128(%%rsp), %%rsp" ::"i"(~kTrapFlag)
      : "memory", "cc");
  if (steps < kMostSteps) state.counters["instructions"] = static_cast<double>(steps) / kRounds;
#endif
}

// Times the work, and then counts its instructions.
template <typename Work>
[[gnu::always_inline]] inline void measure(benchmark::State& state, Work work) {
  for (auto _ : state) work();
  count_instructions(state, work);
}

}  // namespace bench
