#include "plugin/ucx/guard.hpp"

#include <malloc.h>
#include <pthread.h>

#include <mutex>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/system.hpp"
#include "plugin/job/foreign_monitor.hpp"
#include "plugin/job/imports.hpp"
#include "plugin/job/record.hpp"
#include "plugin/ucx/guard_trial.hpp"
#include "plugin/ucx/library.hpp"

namespace pindown::ucx {
namespace {

using detail::Range;
using Word = uintptr_t;

const CachedRegion* guarded_lookup(const void* table, uintptr_t address) noexcept;

// UCX's own.
decltype(&guarded_lookup) real_lookup;
decltype(&guarded_create) real_create;
decltype(&guarded_get) real_get;
decltype(&guarded_destroy) real_destroy;
void (*report_unmap)(void* address, size_t length);
ucs_status_t (*look_up_memory_type)(const void* address, size_t length, void* answer);

// One of UCX's caches. Its table lies within it.
struct GuardedCache {
  std::atomic<Word> begin;  // 0 unless it is guarded
  std::atomic<size_t> size;
  bool taken;
  CacheOps real;
  CacheOps ours;
};
constexpr size_t kMostCaches = 64;
std::array<GuardedCache, kMostCaches> caches;
std::atomic<size_t> caches_ever;

std::atomic<GuardState> state = GuardState::off;
std::string& reason_for_guard = *new std::string;
job::ForeignMonitor monitor;
std::recursive_mutex creating;  // the trial makes a cache within the making of the first
std::mutex fetching;
uint64_t changes_reported = 0;

// Each thread keeps its own place. UCX tests its queue of unmaps before its table, so what another thread has
// put in that queue since then would go unseen.
struct ThreadView {
  uint64_t count;
  uint64_t changes_reported;
  uint64_t watched;
  detail::Relaxed<uint64_t>* hits;
};
constinit thread_local ThreadView view [[gnu::tls_model("initial-exec")]] = {UINT64_MAX, 0, 0, nullptr};
constinit thread_local bool has_probed [[gnu::tls_model("initial-exec")]] = false;  // within guarded_get

[[gnu::always_inline]] inline GuardedCache* owner_of(const void* part) {
  for (GuardedCache& cache : std::span(caches.data(), caches_ever.load(std::memory_order_relaxed))) {
    const Word offset = reinterpret_cast<Word>(part) - cache.begin.load(std::memory_order_relaxed);
    if (offset < cache.size.load(std::memory_order_relaxed)) return &cache;
  }
  return nullptr;
}

// Returns whether UCX has been told of a change since this thread last looked.
[[gnu::noinline]] bool catch_up() {
  const std::lock_guard locked(fetching);
  if (view.hits == nullptr) view.hits = &job::hit_counter();
  view.count = monitor.fetch([](const pindown_notification& change) {
    report_unmap(change.addr, change.length);
    ++changes_reported;
  });
  return std::exchange(view.changes_reported, changes_reported) != changes_reported;
}

// Other tables must get no false miss: in that of memory types, a miss means host memory.
const CachedRegion* guarded_lookup(const void* table, uintptr_t address) noexcept {
  const CachedRegion* region = real_lookup(table, address);
  if (region == nullptr || owner_of(table) == nullptr) return region;
  // A probe of shared memory needs the transfer's length. After a miss here, UCX comes to guarded_get with
  // that.
  if (!has_probed && monitor.may_be_shared({region->start, region->end})) return nullptr;
  if ((has_probed ? monitor.count() : monitor.count_for({})) != view.count && catch_up()) [[unlikely]]
    return nullptr;
  *view.hits = *view.hits + 1;
  return region;
}

// UCX's hooks in the GPU's driver end those regions, as they do without us.
bool is_device_memory(Range range) {
  std::array<uint8_t, 256> answer{};   // it begins with the type, which is 0 for the host
  constexpr uint8_t kUnknownType = 5;  // or higher, by version
  if (look_up_memory_type != nullptr &&
      look_up_memory_type(range.pointer(), range.size(), answer.data()) == UCS_OK && answer[0] != 0 &&
      answer[0] < kUnknownType)
    return true;
  return !detail::is_readable(range.begin);
}

// Until the trial has passed, the argument may be anything.
std::optional<Range> range_of(Word region) {
  CachedRegion ends{};
  if (state == GuardState::proved) {
    ends = *reinterpret_cast<const CachedRegion*>(region);
  } else if (state != GuardState::on_trial || !detail::copy_if_readable(region, ends) ||
             ends.start >= ends.end) {
    return std::nullopt;
  }
  return Range{ends.start, ends.end};
}

void count_pin(Range range, int sign) {
  if (state != GuardState::proved) return;
  const auto bytes = static_cast<int64_t>(range.size());
  job::count(sign > 0 ? &pindown_stats::pins : &pindown_stats::unpins);
  job::count(&pindown_stats::regions, sign);
  job::count(&pindown_stats::bytes, sign * bytes);
  if (sign > 0) job::count(&pindown_stats::bytes_registered, bytes);
}

void watch(Range range, const void* region) {
  if (state == GuardState::proved) job::count(&pindown_stats::misses);
  const char* refusal = monitor.watch(range, region);
  ++view.watched;
  if (refusal == nullptr || is_device_memory(range)) return;
  job::count_uncached(refusal, range.size());
  job::watch_costs();
  report_unmap(range.pointer(),
               range.size());  // UCX has its lock, so it queues this, and the region serves once
}

// Each cache has callbacks of its own, so finding UCX's does not depend on the arguments.
template <size_t index>
Word watch_and_register(Word context, Word cache, Word argument, Word region, Word flags,
                        Word unused) noexcept {
  const std::optional<Range> range = caches[index].begin != 0 ? range_of(region) : std::nullopt;
  if (range) watch(*range, reinterpret_cast<void*>(region));
  const Word status = caches[index].real.mem_reg(context, cache, argument, region, flags, unused);
  if (!range) return status;
  if (static_cast<int8_t>(status) == UCS_OK) {
    count_pin(*range, 1);
  } else {
    monitor.unwatch(reinterpret_cast<void*>(region));
  }
  return status;
}

template <size_t index>
Word unwatch_and_deregister(Word context, Word cache, Word region, Word a, Word b, Word c) noexcept {
  if (const std::optional<Range> range = caches[index].begin != 0 ? range_of(region) : std::nullopt) {
    monitor.unwatch(reinterpret_cast<void*>(region));
    count_pin(*range, -1);
  }
  return caches[index].real.mem_dereg(context, cache, region, a, b, c);
}

template <size_t... indices>
void wrap_callbacks(size_t index, std::index_sequence<indices...> /*all*/) {
  CacheOps& ops = caches[index].ours = caches[index].real;
  ops.mem_reg = std::array{watch_and_register<indices>...}[index];
  ops.mem_dereg = std::array{unwatch_and_deregister<indices>...}[index];
}

bool is_code(CacheOps::Callback* function) {
  Dl_info object{};
  return dladdr(reinterpret_cast<void*>(function), &object) != 0;
}

void stop_guarding_every_cache() {
  for (GuardedCache& cache : caches) cache.size = cache.begin = 0;
}

// A child's inherited caches hold its parent's registrations, which it must not end.
void after_fork_in_child() {
  stop_guarding_every_cache();
  new (&monitor) job::ForeignMonitor;
  new (&creating) std::recursive_mutex;
  new (&fetching) std::mutex;
  view = {UINT64_MAX, 0, 0, nullptr};
}

template <typename Function>
void redirect(const char* name, Function* ours, Function*& real) {
  void* function = job::function_seen_from(dlsym(library.handle, "ucp_init_version"), name);
  real = reinterpret_cast<Function*>(function);
  if (real == nullptr || !job::redirect_every_import(name, function, reinterpret_cast<void*>(ours)))
    detail::fail(EOPNOTSUPP, "the guard cannot get at its ", name);
}

}  // namespace

ucs_status_t guarded_create(Word* params, const char* name, void* statistics, void** cache) noexcept {
  const auto create = [&] { return real_create(params, name, statistics, cache); };
  if (state == GuardState::off ||
      (params[CacheParams::events_word(library.major, library.minor)] & CacheParams::kWantsUnmaps) == 0)
    return create();
  const std::lock_guard locked(creating);
  Word& ops = params[CacheParams::ops_word(library.major, library.minor)];
  CacheOps real{};
  if (!detail::copy_if_readable(ops, real) || !is_code(real.mem_reg) || !is_code(real.mem_dereg) ||
      !monitor.start())
    end_trial(false);
  if (state == GuardState::untried && library.known()) try_guard_on_a_copy_of(params);
  if (state == GuardState::off) return create();
  GuardedCache* guarded = std::ranges::find(caches, false, &GuardedCache::taken);
  if (guarded == caches.end())
    return job::note_way(library.name(), "stock", "it has more than 64 caches"), create();

  const size_t index = guarded - caches.begin();
  guarded->real = real;
  wrap_callbacks(index, std::make_index_sequence<kMostCaches>());
  const Word callers_ops = std::exchange(ops, reinterpret_cast<Word>(&guarded->ours));
  const ucs_status_t status = create();
  ops = callers_ops;
  if (status != UCS_OK) return status;
  guarded->taken = true;
  guarded->begin = reinterpret_cast<Word>(*cache);
  guarded->size = malloc_usable_size(*cache);
  caches_ever = std::max<size_t>(caches_ever, index + 1);
  return status;
}

// UCX skips its table while its own queue of unmaps has entries, so this cannot leave the check to the
// lookup.
ucs_status_t guarded_get(void* cache, Word address, size_t length, Word a, Word b, Word c, Word d,
                         Word e) noexcept {
  if (owner_of(cache) != nullptr && monitor.count_for({address, address + length}) != view.count) catch_up();
  const bool outer = std::exchange(has_probed, true);
  const ucs_status_t status = real_get(cache, address, length, a, b, c, d, e);
  has_probed = outer;
  return status;
}

// Its memory may be another table's as soon as it is freed.
void guarded_destroy(void* cache) noexcept {
  GuardedCache* guarded = owner_of(cache);
  if (guarded == nullptr) return real_destroy(cache);
  guarded->size = 0;
  real_destroy(cache);
  const std::lock_guard locked(creating);
  guarded->begin = 0;
  guarded->taken = false;
  if (state == GuardState::proved)
    pindown_job_write_stats(false);  // the process may end without its exit handlers
}

void start_guard(const std::string& why) {
  reason_for_guard = why;
  report_unmap = reinterpret_cast<decltype(report_unmap)>(dlsym(library.handle, "ucm_vm_munmap"));
  if (report_unmap == nullptr) detail::fail(EOPNOTSUPP, "the guard cannot get at its ucm_vm_munmap");
  if (library.known())
    look_up_memory_type =
        reinterpret_cast<decltype(look_up_memory_type)>(dlsym(library.handle, "ucs_memtype_cache_lookup"));
  if (const int error = pthread_atfork(nullptr, nullptr, after_fork_in_child))
    detail::fail_errno(error, "pthread_atfork");
  redirect("ucs_pgtable_lookup", guarded_lookup, real_lookup);
  redirect("ucs_rcache_get", guarded_get, real_get);
  redirect("ucs_rcache_destroy", guarded_destroy, real_destroy);
  redirect("ucs_rcache_create", guarded_create, real_create);
  state = GuardState::untried;
}

GuardState guard_state() noexcept { return state; }

// A trial's hits are not the program's.
void begin_trial() noexcept {
  static detail::Relaxed<uint64_t> hits_on_trial;
  view.hits = &hits_on_trial;
  state = GuardState::on_trial;
}

void end_trial(bool passed) noexcept try {
  view = {UINT64_MAX, 0, 0, nullptr};
  state = passed ? GuardState::proved : GuardState::off;
  if (passed) return job::note_way(library.name(), "guard", reason_for_guard);
  stop_guarding_every_cache();
  job::keep_out_of(library.name(), "the guard failed its trial, and " + reason_for_guard);
} catch (const std::bad_alloc&) {
  // Only the statistics lack it.
}

TrialCounts trial_counts() noexcept {
  return {view.watched, view.hits != nullptr ? uint64_t{*view.hits} : 0};
}

}  // namespace pindown::ucx
