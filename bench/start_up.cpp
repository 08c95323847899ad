// What the scan adds to a program's start, beside the time that the program takes to load. BENCH_LOAD names a
// library. If that is MPI it is initialised, and if it is Python it imports NumPy.
#include <benchmark/benchmark.h>
#include <dlfcn.h>

#include <cstdlib>
#include <pindown/monitor.hpp>

namespace {

template <typename Function>
Function* find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

void start_loading(benchmark::State& state) {
  for (auto _ : state) {
    if (dlopen(std::getenv("BENCH_LOAD"), RTLD_LAZY | RTLD_GLOBAL) == nullptr) std::abort();
    if (auto* start_mpi = find<int(int*, char***)>("MPI_Init")) start_mpi(nullptr, nullptr);
    if (auto* start_python = find<void()>("Py_Initialize")) {
      start_python();
      if (find<int(const char*)>("PyRun_SimpleString")("import numpy") != 0) std::abort();
    }
  }
}
BENCHMARK(start_loading)->Iterations(1)->UseRealTime();

void start_scanning(benchmark::State& state) {
  for (auto _ : state) const pindown::Monitor monitor({PINDOWN_MONITOR_HYBRID});
  if (pindown_doubt() != nullptr) state.SkipWithError(pindown_doubt());
}
BENCHMARK(start_scanning)->Iterations(1)->UseRealTime();

}  // namespace
