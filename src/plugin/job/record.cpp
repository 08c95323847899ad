#include "plugin/job/record.hpp"

#include <pthread.h>

#include <mutex>
#include <span>

#include "base/printable.hpp"
#include "plugin/fork_safety.h"
#include "plugin/job/chores.hpp"
#include "plugin/job/place.hpp"
#include "plugin/job/profile.hpp"
#include "plugin/job/report.hpp"

namespace pindown::job {
namespace {

struct State {
  std::array<HitCounter, 64> hits;
  std::atomic<uint64_t> nanoseconds = 0;
  std::atomic<size_t> threads = 0;
  std::atomic<uint64_t> registrations = 0;
  std::atomic<bool> warned = false;
  std::mutex mutex;
  Record own;
};
State& state = *new State;  // never destroyed, as caches may be used until the process ends

// A child counts from zero, and has its parent's stacks. They are lost if another thread had the record.
const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  auto ways = state.mutex.try_lock() ? std::move(state.own.ways) : std::map<std::string, Way>();
  const unsigned monitor = state.own.stats.monitor;
  new (&state) State;
  state.own.ways = std::move(ways);
  state.own.stats.monitor = monitor;
});

// With no memory, the record loses a line.
template <typename Change>
void change_record(Change change) noexcept try {
  const std::lock_guard locked(state.mutex);
  change(state.own);
} catch (const std::bad_alloc&) {
}

void set_way(std::string_view stack, std::string_view way, std::string_view why) noexcept {
  change_record([&](Record& record) {
    record.ways[std::string(stack)] = {std::string(way), std::string(why)};
  });
}

void note_new_cache(void* cache) {
  start_chore(cache, nullptr);
  publish(Occasion::news);
}

constexpr pindown_observer kObserver{note_new_cache, end_chore, note_registration, note_deregistration};
const bool is_observing = (pindown_private_observe_1(&kObserver), true);

}  // namespace

void note_way(std::string_view stack, std::string_view way, std::string_view why) noexcept {
  set_way(stack, way, why);
  const bool must_end = way == "stock" && is_switched_on("PINDOWN_REQUIRE");
  publish(must_end ? Occasion::rest : Occasion::news);
  if (!must_end) return;
  detail::warn(PINDOWN_NOT_AS_REQUIRED, stack, " keeps its own cache, because ", why);
  _exit(PINDOWN_CANNOT_LAUNCH);
}

void note_awaited(std::string_view stack, std::string_view why) noexcept {
  set_way(stack, "stock", why);
  publish(Occasion::news);
}

void keep_out_of(std::string_view stack, std::string_view why) noexcept {
  bool is_new = false;
  change_record([&](Record& record) { is_new = record.ways[std::string(stack)].why != why; });
  note_way(stack, "stock", why);
  if (is_new) detail::warn(stack, " keeps its own cache, because ", why);
}

void note_registration(uintptr_t address, size_t bytes, uint64_t nanoseconds) noexcept {
  state.nanoseconds.fetch_add(nanoseconds, std::memory_order_relaxed);
  if (bytes != 0) profile::note_registration(address, bytes, nanoseconds);
}

void note_deregistration(uintptr_t address, unsigned cause, uint64_t nanoseconds) noexcept {
  state.nanoseconds.fetch_add(nanoseconds, std::memory_order_relaxed);
  profile::note_end(address, cause);
}

// A registration may be older than our count.
void count_pin(uint64_t bytes, int sign) noexcept {
  change_record([&](Record& record) {
    pindown_stats& stats = record.stats;
    ++(sign > 0 ? stats.pins : stats.unpins);
    stats.regions = stats.pins - std::min(stats.pins, stats.unpins);
    stats.bytes = sign > 0 ? stats.bytes + bytes : stats.bytes - std::min(stats.bytes, bytes);
    stats.peak_bytes = std::max(stats.peak_bytes, stats.bytes);
  });
}

void count_invalidations(uint64_t count) noexcept {
  change_record([&](Record& record) { record.stats.invalidations += count; });
}

void count_miss(uint64_t bytes) noexcept {
  change_record([&](Record& record) {
    ++record.stats.misses;
    record.stats.bytes_registered += bytes;
  });
}

void count_uncached(std::string_view reason, detail::Range bytes) noexcept {
  profile::note_end(bytes.begin, PINDOWN_END_NOT_KEPT);
  change_record([&](Record& record) {
    ++record.stats.uncached;
    record.latest_reason = reason;
    Uncached& sum = record.uncached[record.latest_reason];
    sum = {sum.count + 1, sum.bytes + bytes.size()};
  });
  watch_costs();
}

void note_monitor(unsigned kind) noexcept {
  change_record([&](Record& record) { record.stats.monitor = kind; });
}

HitCounter& hit_counter() noexcept { return state.hits[state.threads++ % state.hits.size()]; }

Protection Record::protection() const {
  const bool has_stock =
      std::ranges::any_of(ways, [](const auto& one) { return one.second.name == "stock"; });
  return protection_of(has_stock, !ways.empty() || stats.monitor != 0, pindown_monitor_name(stats.monitor),
                       pindown_doubt() != nullptr);
}

bool Record::knows_origins() const {
  return stats.monitor == PINDOWN_MONITOR_HYBRID || stats.monitor == PINDOWN_MONITOR_STRICT ||
         stats.monitor == PINDOWN_MONITOR_HOOKS;
}

namespace {

// Without the figures, which take longer.
Record current_counts() {
  pindown_stats library{};
  library.struct_size = sizeof(library);
  pindown_process_stats(&library);
  std::array<pindown_uncached, 32> reasons{};
  const int reason_count = pindown_process_uncached(reasons.data(), reasons.size());

  std::unique_lock locked(state.mutex);
  Record sum = state.own;
  locked.unlock();
  for (const Counter& counter : kCounters) library.*counter.field += sum.stats.*counter.field;
  if (library.monitor == 0) library.monitor = sum.stats.monitor;
  if (library.uncached_reason != nullptr) sum.latest_reason = library.uncached_reason;
  for (const pindown_uncached& one : std::span(reasons).first(std::max(reason_count, 0))) {
    sum.uncached[one.reason].count += one.count;
    sum.uncached[one.reason].bytes += one.bytes;
  }
  sum.stats = library;
  return sum;
}

}  // namespace

Record current_record() {
  Record record = current_counts();
  pindown_private_figures_1(&record.figures);
  record.nanoseconds = state.nanoseconds;
  for (const HitCounter& counter : state.hits) {
    record.stats.hits += counter.hits;
    record.figures.bytes_hit += counter.bytes;
  }
  return record;
}

// A registration takes tens of microseconds, and a gibibyte tens of milliseconds more.
void watch_costs() noexcept try {
  constexpr uint64_t kLookEvery = 64;
  constexpr Uncached kCostly{1000, uint64_t{1} << 30};
  if (++state.registrations % kLookEvery != 0 || state.warned) return;
  const Record record = current_counts();
  if (record.stats.monitor == PINDOWN_MONITOR_NONE) return;  // the user chose that, or has been told
  for (const auto& [reason, sum] : record.uncached) {
    const bool costly =
        sum.count >= kCostly.count || (sum.count >= kLookEvery / 2 && sum.bytes >= kCostly.bytes);
    if (!costly || state.warned.exchange(true)) continue;
    detail::warn("rank ", std::max(own_identity().place.rank, 0L), " has made ", sum.count,
                 " registrations, of ", sum.bytes >> 20, " MiB in all, that it could not keep: ", reason,
                 '.');
  }
} catch (const std::bad_alloc&) {
  // The next look may have memory.
}

}  // namespace pindown::job
