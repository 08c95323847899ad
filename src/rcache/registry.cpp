#include "rcache/registry.hpp"

#include <pthread.h>

#include <list>

#include "base/error.hpp"
#include "base/process_status.hpp"
#include "notify/hooks/moving_calls.hpp"
#include "notify/process_monitor.hpp"
#include "rcache/cache.hpp"
#include "recycle/recycling.hpp"

namespace pindown::detail {
namespace {

struct Registry {
  std::mutex mutex;
  std::atomic<unsigned> forks = 0;  // that have the lock, or want it
  std::list<Cache*> caches;         // nodes are made and freed outside the lock
  pindown_stats retired{};
  pindown_figures retired_figures{};
  UncachedCounts uncached;
};
// Never destroyed, as caches may be used until the process ends.
Registry& registry = *new Registry;

void add(pindown_stats& sum, const pindown_stats& one) {
  using Stats = pindown_stats;
  for (const auto field : {&Stats::hits, &Stats::misses, &Stats::invalidations, &Stats::evictions,
                           &Stats::merges, &Stats::uncached, &Stats::failures, &Stats::pins, &Stats::unpins,
                           &Stats::bytes_registered, &Stats::regions, &Stats::bytes, &Stats::device_bytes}) {
    sum.*field += one.*field;
  }
  for (const auto field : {&Stats::peak_bytes, &Stats::max_regions, &Stats::max_bytes}) {
    sum.*field = std::max(sum.*field, one.*field);
  }
  sum.monitor = one.monitor;
  if (one.uncached_reason != nullptr) sum.uncached_reason = one.uncached_reason;
}

void before_fork() {
  ++registry.forks;
  registry.mutex.lock();
  for (Cache* cache : registry.caches) cache->before_fork();
}

void after_fork() {
  for (Cache* cache : registry.caches) cache->after_fork();
  registry.mutex.unlock();
  --registry.forks;
}

// Registered at load, so that the handlers of code that calls us with its own locks held run before ours.
const int fork_handlers = pthread_atfork(before_fork, after_fork, [] {
  registry.retired = {};
  registry.retired_figures = {};
  new (&registry.uncached) UncachedCounts;
  ReferenceCounts::forget_other_threads();
  registry.forks = 1;
  after_fork();
});

// Our own calls turn cancellation off, so a backend that makes such a call is not entered again.
void yield_idle_pins(Range pages) {
  const int error = errno;
  if (const NoCancellation uncancellable; !uncancellable.is_nested())
    c_boundary([&] { ProcessBudget::get().yield(pages); });
  errno = error;
}

}  // namespace

// A fork copies each pinned page, and fails if the pool of huge pages has no room for that. This handler is
// registered late, so that it runs before those of an allocator or a backend have taken their locks.
void yield_at_forks() noexcept {
  static std::atomic<bool> is_registered;
  if (is_registered || is_registered.exchange(true)) return;
  pthread_atfork(
      [] {
        if (bytes_in_status("HugetlbPages:") != 0) yield_idle_pins(kAllAddresses);
      },
      nullptr, nullptr);
}

// Another library's handler for a fork may be waiting for this thread to end. The counts can stay as they
// are.
void note_end_of_thread(size_t index) noexcept {
  for (Backoff backoff; !registry.mutex.try_lock(); backoff.pause()) {
    if (registry.forks != 0) return;
  }
  const std::lock_guard locked(registry.mutex, std::adopt_lock);
  for (Cache* cache : registry.caches) cache->note_end_of_thread(index);
}

void register_cache(Cache& cache) {
  before_pages_move = yield_idle_pins;
  if (fork_handlers != 0) fail_errno(fork_handlers, "pthread_atfork");
  std::list<Cache*> node{&cache};
  const std::lock_guard locked(registry.mutex);
  registry.caches.splice(registry.caches.end(), node);
}

void retire_cache(Cache& cache) noexcept {
  std::list<Cache*> node;
  const std::lock_guard locked(registry.mutex);
  const auto at = std::ranges::find(registry.caches, &cache);
  if (at == registry.caches.end()) return;
  node.splice(node.end(), registry.caches, at);
  add(registry.retired, cache.stats());
  cache.add_figures(registry.retired_figures);
}

UncachedCounts& process_uncached() noexcept { return registry.uncached; }

pindown_stats process_stats() noexcept {
  const std::lock_guard locked(registry.mutex);
  pindown_stats sum = registry.retired;
  for (Cache* cache : registry.caches) add(sum, cache->stats());
  if (const RecycledCounts* counts = recycled_counts()) sum.recycled = counts->blocks();
  return sum;
}

pindown_figures process_figures() noexcept {
  std::unique_lock locked(registry.mutex);
  pindown_figures figures = registry.retired_figures;
  for (Cache* cache : registry.caches) cache->add_figures(figures);
  locked.unlock();
  figures.why_not_recycling = why_not_recycling();
  if (RecycledCounts* counts = recycled_counts()) {
    figures.recycled_bytes = counts->unfaulted_bytes();
    figures.recycled_registered = counts->spared_registrations();
    figures.recycled_nanoseconds = counts->unfaulted_nanoseconds();
  }
  if (ProcessMonitor* monitor = ProcessMonitor::if_made()) {
    static_assert(UnseenChanges::kMostSources == PINDOWN_MOST_SOURCES);
    const UnseenChanges& unseen = monitor->dispatcher.unseen();
    monitor->dispatcher.with_lock([&] {
      figures.stale_requests += unseen.stale_requests();
      for (size_t i = 0; i < UnseenChanges::kMostSources; ++i)
        figures.sources[i] = {unseen.sources()[i].name.data(), unseen.sources()[i].changes};
    });
  }
  return figures;
}

}  // namespace pindown::detail
