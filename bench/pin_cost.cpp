// What registration and deregistration cost, with no cache, for io_uring and for the first active RDMA port.
#include <chrono>
#include <pindown/pindown.hpp>

#include "loopback/loopback.hpp"
#include "support.hpp"

namespace bench {
namespace {

constexpr size_t kHugePage = 2 * kMiB;

struct Variant {
  const char* name;
  int advice = MADV_NOHUGEPAGE;
  int map_flags = 0;
  bool touched = true;
  bool own_iova = false;
  int threads = 1;
};
const std::array<Variant, 6> kVariants{{{.name = "small"},
                                        {.name = "untouched", .touched = false},
                                        {.name = "transparent_huge", .advice = MADV_HUGEPAGE},
                                        {.name = "hugetlb", .map_flags = MAP_HUGETLB},
                                        {.name = "iova", .own_iova = true},
                                        {.name = "two_threads", .threads = 2}}};

// A thread that skips must still pass through the loop, which the others wait for.
void pin_cost(benchmark::State& state, const pindown_backend& backend, const Variant& variant) {
  using Clock = std::chrono::steady_clock;
  const size_t size = state.range(0);
  const Memory memory((size + 2 * kHugePage - 1) / kHugePage * kHugePage, variant.map_flags);
  char* buffer = memory.data() + -reinterpret_cast<uintptr_t>(memory.data()) % kHugePage;
  if (!memory.mapped()) {
    state.SkipWithError("there are not enough such pages");
  } else {
    madvise(memory.data(), memory.size(), variant.advice);
    if (variant.touched) memory.touch();
  }
  std::array<Clock::duration, 2> taken{};
  for (auto _ : state) {
    void* handle = nullptr;
    const auto start = Clock::now();
    if (backend.pin(backend.context, buffer, size, variant.own_iova ? 0 : reinterpret_cast<uintptr_t>(buffer),
                    PINDOWN_ACCESS_LOCAL_WRITE, &handle) != 0) {
      state.SkipWithError("the backend refused");
      break;
    }
    const auto pinned = Clock::now();
    backend.unpin(backend.context, handle);
    taken[0] += pinned - start;
    taken[1] += Clock::now() - pinned;
    if (!variant.touched) madvise(buffer, size, MADV_DONTNEED);
  }
  state.counters["pin_ns"] = {static_cast<double>(taken[0].count()), benchmark::Counter::kAvgIterations};
  state.counters["unpin_ns"] = {static_cast<double>(taken[1].count()), benchmark::Counter::kAvgIterations};
}

void add(const std::string& name, const pindown_backend& backend) {
  pindown_options settings = pindown::Options{}.plain();
  require(pindown_options_resolve(&settings) == 0, "reading the settings");
  for (const Variant& variant : kVariants) {
    if (variant.own_iova && name == "io_uring") continue;  // it has none
    benchmark::RegisterBenchmark(("pin/" + name + "/" + variant.name).c_str(), pin_cost, backend, variant)
        ->RangeMultiplier(8)
        ->Range(4 * kKiB,
                static_cast<int64_t>(std::clamp<uint64_t>(settings.max_bytes / 2, 4 * kKiB, 1024 * kMiB)))
        ->Threads(variant.threads)
        ->UseRealTime();
  }
}

const bool kRegistered = [] {
  if (static const auto loopback = pindown::loopback::QueuePairs::open(); loopback)
    add("verbs", pindown::verbs_backend(loopback->pd()));
  try {
    static const pindown::Uring uring;
    add("io_uring", uring.backend());
  } catch (const pindown::Error& error) {
    std::fprintf(stderr, "Skipping io_uring: %s\n", error.what());
  }
  return true;
}();

}  // namespace
}  // namespace bench
