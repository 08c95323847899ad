#include "plugin/job/record.hpp"

#include <pthread.h>

#include <cinttypes>
#include <cstdio>
#include <mutex>
#include <span>

#include "plugin/job/place.hpp"
#include "plugin/job/remedies.hpp"
#include "plugin/job/report.hpp"

namespace pindown::job {
namespace {

struct State {
  struct alignas(128) Hits {
    detail::Relaxed<uint64_t> count;
  };
  std::array<Hits, 64> hits;
  std::atomic<size_t> threads = 0;
  std::atomic<uint64_t> registrations = 0;
  std::atomic<bool> warned = false;
  std::mutex mutex;
  Record own;
};
State& state = *new State;  // never destroyed, as caches may be used until the process ends

// A child counts from zero.
const int fork_handler = pthread_atfork(nullptr, nullptr, [] { new (&state) State; });

// With no memory, the record loses a line.
template <typename Change>
void change_record(Change change) noexcept try {
  const std::lock_guard locked(state.mutex);
  change(state.own);
} catch (const std::bad_alloc&) {
}

}  // namespace

void note_way(std::string_view stack, std::string_view way, std::string_view why) noexcept {
  change_record([&](Record& record) {
    record.ways[std::string(stack)] = {std::string(way), std::string(why)};
  });
  pindown_job_join();
}

void keep_out_of(std::string_view stack, std::string_view why) noexcept {
  change_record([&](Record& record) {
    const std::string name(stack);
    if (record.ways[name].why != why)
      std::fprintf(stderr, "pindown: %s keeps its own cache, because %s\n", name.c_str(),
                   std::string(why).c_str());
  });
  note_way(stack, "stock", why);
}

void count(uint64_t pindown_stats::*counter, int64_t change) noexcept {
  change_record([&](Record& record) {
    record.stats.*counter += change;
    record.stats.peak_bytes = std::max(record.stats.peak_bytes, record.stats.bytes);
  });
}

void count_miss(uint64_t bytes) noexcept {
  change_record([&](Record& record) {
    ++record.stats.misses;
    record.stats.bytes_registered += bytes;
  });
}

void count_uncached(std::string_view reason, uint64_t bytes) noexcept {
  change_record([&](Record& record) {
    ++record.stats.uncached;
    record.latest_reason = reason;
    Uncached& sum = record.uncached[record.latest_reason];
    sum = {sum.count + 1, sum.bytes + bytes};
  });
  watch_costs();
}

void note_monitor(unsigned kind) noexcept {
  change_record([&](Record& record) { record.stats.monitor = kind; });
}

detail::Relaxed<uint64_t>& hit_counter() noexcept {
  return state.hits[state.threads++ % state.hits.size()].count;
}

Record current_record() {
  pindown_stats library{};
  library.struct_size = sizeof(library);
  pindown_process_stats(&library);
  std::array<pindown_uncached, 32> reasons{};
  const int reason_count = pindown_process_uncached(reasons.data(), reasons.size());

  std::unique_lock locked(state.mutex);
  Record sum = state.own;
  locked.unlock();
  for (const Counter& counter : kCounters) library.*counter.field += sum.stats.*counter.field;
  for (const State::Hits& hits : state.hits) library.hits += hits.count;
  if (library.monitor == 0) library.monitor = sum.stats.monitor;
  if (library.uncached_reason != nullptr) sum.latest_reason = library.uncached_reason;
  for (const pindown_uncached& one : std::span(reasons).first(std::max(reason_count, 0))) {
    sum.uncached[one.reason].count += one.count;
    sum.uncached[one.reason].bytes += one.bytes;
  }
  sum.stats = library;
  return sum;
}

// A registration takes tens of microseconds, and a gibibyte tens of milliseconds more.
void watch_costs() noexcept try {
  constexpr uint64_t kLookEvery = 64;
  constexpr Uncached kCostly{1000, uint64_t{1} << 30};
  if (++state.registrations % kLookEvery != 0 || state.warned) return;
  const Record record = current_record();
  if (record.stats.monitor == PINDOWN_MONITOR_NONE) return;  // the user chose that, or has been told
  for (const auto& [reason, sum] : record.uncached) {
    const bool costly =
        sum.count >= kCostly.count || (sum.count >= kLookEvery / 2 && sum.bytes >= kCostly.bytes);
    if (!costly || state.warned.exchange(true)) continue;
    std::fprintf(stderr,
                 "pindown: rank %u has made %" PRIu64 " registrations, of %" PRIu64
                 " MiB in all, that it could not keep: %s. %s\n",
                 known_place().rank.value_or(0), sum.count, sum.bytes >> 20, reason.c_str(),
                 remedy_for(reason));
  }
} catch (const std::bad_alloc&) {
  // The next look may have memory.
}

}  // namespace pindown::job
