#include "plugin/ucx/guard.hpp"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>

#include <mutex>
#include <utility>

#include "base/error.hpp"
#include "base/system.hpp"
#include "notify/refusal.hpp"
#include "plugin/job/chores.hpp"
#include "plugin/job/foreign_monitor.hpp"
#include "plugin/job/job.hpp"
#include "plugin/ucx/guard_trial.hpp"
#include "plugin/ucx/guarded_caches.hpp"

namespace pindown::ucx {
namespace {

using detail::Range;

constexpr size_t kMostCopies = 8;
std::array<std::atomic<Guard*>, kMostCopies> guards;  // those that have started
constinit GuardedCaches caches;
job::ForeignMonitor monitor;
std::recursive_mutex creating;  // the trial makes a cache within the making of the first
std::mutex fetching;
uint64_t changes_reported = 0;

// Each thread keeps its own place. UCX tests its queue of unmaps before its table, so what another thread has
// put in that queue since then would go unseen.
struct [[gnu::may_alias]] ThreadView {
  uint64_t count = UINT64_MAX;
  uint64_t changes_reported = 0;
  uint64_t watched = 0;
  job::HitCounter* hits = nullptr;
  bool has_probed = false;  // within Guard::get
};
static_assert(sizeof(ThreadView) <= sizeof(pindown_thread_room));
ThreadView& view() { return *reinterpret_cast<ThreadView*>(pindown_thread_room); }

// A later version may move the cache among the arguments.
GuardedCache& cache_among(std::initializer_list<uintptr_t> arguments) {
  return *caches.find([&](const GuardedCache& cache) {
    return cache.address != 0 && std::ranges::count(arguments, cache.address.load()) != 0;
  });
}

bool is_code(CacheOps::Callback* function) {
  Dl_info object{};
  return dladdr(reinterpret_cast<void*>(function), &object) != 0;
}

// Null is for every guard.
void stop_guarding(const Guard* guard) {
  std::ignore = caches.find([&](GuardedCache& cache) {
    if (guard == nullptr || cache.guard == guard) cache.size = 0;
    return false;
  });
}

// A child's inherited caches hold its parent's registrations, which it must not end.
void after_fork_in_child() {
  stop_guarding(nullptr);
  new (&monitor) job::ForeignMonitor;
  new (&creating) std::recursive_mutex;
  new (&fetching) std::mutex;
  view() = {};
}

}  // namespace

// Returns whether UCX has been told of a change since this thread last looked.
[[gnu::noinline]] bool Guard::catch_up() noexcept {
  const std::lock_guard locked(fetching);
  view().count = monitor.fetch([](const pindown_notification& change) {
    for (const Guard* guard : guards) {
      if (guard != nullptr) guard->report_unmap_(change.addr, change.length);
    }
    ++changes_reported;
  });
  return std::exchange(view().changes_reported, changes_reported) != changes_reported;
}

// UCX has its own thread unpin only at the unmap after the one that passes its threshold.
void Guard::unpin_freed() noexcept {
  const auto is_unsafe = [](const Guard* guard) {
    return guard != nullptr && (!guard->library_.known() || races_with_unmaps(guard->library_.minor));
  };
  if (std::ranges::any_of(guards, is_unsafe) || !catch_up()) return;
  for (const Guard* guard : guards) {
    if (guard != nullptr) guard->report_unmap_(nullptr, detail::page_size());
  }
}

// Other tables must get no false miss: in that of memory types, a miss means host memory.
[[gnu::always_inline]] inline const CachedRegion* Guard::look_up(const void* table,
                                                                 Word address) const noexcept {
  const CachedRegion* region = real_look_up_(table, address);
  if (region == nullptr || caches.owner_of(table) == nullptr) return region;
  ThreadView& own = view();
  // A probe of shared memory needs the transfer's length. After a miss here, UCX comes to `get` with that.
  if (!own.has_probed && monitor.may_be_shared({region->start, region->end})) return nullptr;
  if ((own.has_probed ? monitor.count() : monitor.count_for({})) != own.count && catch_up()) [[unlikely]]
    return nullptr;
  if (own.hits == nullptr) [[unlikely]]
    own.hits = &job::hit_counter();
  own.hits->add(region->end - region->start);
  return region;
}

// UCX skips its table while its own queue of unmaps has entries, so this cannot leave the check to the
// lookup.
ucs_status_t Guard::get(void* cache, Word address, size_t length, Word a, Word b, Word c, Word d,
                        Word e) const noexcept {
  if (caches.owner_of(cache) == nullptr) return real_get_(cache, address, length, a, b, c, d, e);
  ThreadView& own = view();
  if (monitor.count_for({address, address + length}) != own.count) catch_up();
  const bool outer = std::exchange(own.has_probed, true);
  const ucs_status_t status = real_get_(cache, address, length, a, b, c, d, e);
  own.has_probed = outer;
  return status;
}

// UCX's hooks in the GPU's driver end those regions, as they do without us. It does not always know their
// type, and the processor may be able to read them.
bool Guard::is_device_memory(Range range, const char* refusal) const noexcept {
  std::array<uint8_t, 256> answer{};   // it begins with the type, which is 0 for the host
  constexpr uint8_t kUnknownType = 5;  // or higher, by version
  return std::string_view(refusal) == detail::kSpecial.reason || !detail::is_readable(range.begin) ||
         (look_up_memory_type_ != nullptr &&
          look_up_memory_type_(range.pointer(), range.size(), answer.data()) == UCS_OK && answer[0] != 0 &&
          answer[0] < kUnknownType);
}

// Until the trial has passed, the argument may be anything. Empty if it is no region.
Range Guard::range_of(Word region) const noexcept {
  CachedRegion ends{};
  if (state_ == State::proved) {
    ends = *reinterpret_cast<const CachedRegion*>(region);
  } else if (state_ != State::on_trial || !detail::copy_if_readable(region, ends) || ends.start >= ends.end) {
    return {};
  }
  return {ends.start, ends.end};
}

// Returns null, or why the region is not kept.
const char* Guard::watch(Range range, const void* region) const noexcept {
  if (state_ == State::proved) job::count_miss(range.size());
  const char* refusal = monitor.watch(range, region);
  ++view().watched;
  if (refusal == nullptr || is_device_memory(range, refusal)) return nullptr;
  report_unmap_(range.pointer(), range.size());  // UCX has its lock, so the region still serves once
  return refusal;
}

Guard::Word Guard::watch_and_register(Word context, Word cache, Word argument, Word region, Word flags,
                                      Word unused) noexcept {
  const GuardedCache& guarded = cache_among({context, cache, argument, region, flags, unused});
  const Range range = guarded.size != 0 ? guarded.guard->range_of(region) : Range();
  const char* refusal =
      !range.empty() ? guarded.guard->watch(range, reinterpret_cast<void*>(region)) : nullptr;
  const job::ForeignCall call;
  const Word status = guarded.real.mem_reg(context, cache, argument, region, flags, unused);
  if (range.empty()) return status;
  if (static_cast<int8_t>(status) != UCS_OK) {
    monitor.unwatch(reinterpret_cast<void*>(region));
  } else if (guarded.guard->state_ == State::proved) {
    call.has_registered(range);
    if (refusal != nullptr) job::count_uncached(refusal, range);
  }
  return status;
}

Guard::Word Guard::unwatch_and_deregister(Word context, Word cache, Word region, Word a, Word b,
                                          Word c) noexcept {
  const GuardedCache& guarded = cache_among({context, cache, region});
  const Range range = guarded.size != 0 ? guarded.guard->range_of(region) : Range();
  if (!range.empty()) monitor.unwatch(reinterpret_cast<void*>(region));
  const job::ForeignCall call;
  const Word result = guarded.real.mem_dereg(context, cache, region, a, b, c);
  if (!range.empty() && guarded.guard->state_ == State::proved) call.has_deregistered(range);
  return result;
}

ucs_status_t Guard::create(Word* params, const char* name, void* statistics, void** cache) noexcept {
  auto* const real_create = library_.find<ucs_rcache_create_fn>("ucs_rcache_create");
  const auto create_it = [&] {
    return static_cast<ucs_status_t>(real_create(params, name, statistics, cache));
  };
  const CacheParams layout(library_.major, library_.minor);
  if (state_ == State::off || (params[layout.events] & CacheParams::kWantsUnmaps) == 0) return create_it();
  CacheOps real{};
  const bool has_callbacks =
      detail::copy_if_readable(params[layout.ops], real) && is_code(real.mem_reg) && is_code(real.mem_dereg);
  const std::lock_guard locked(creating);
  if (state_ == State::unused) start();
  if (state_ != State::off && !(has_callbacks && monitor.start())) end_trial(false);
  if (state_ == State::untried && library_.known()) try_on_a_copy_of(*this, params);
  if (state_ == State::off) return create_it();
  GuardedCache* guarded = caches.free_record();
  if (guarded == nullptr) return UCS_ERR_NO_MEMORY;

  guarded->guard = this;
  guarded->real = real;
  guarded->ours = {watch_and_register, unwatch_and_deregister, real.rest};
  const Word callers_ops = std::exchange(params[layout.ops], reinterpret_cast<Word>(&guarded->ours));
  const bool hurries_unpins = library_.known() && (library_.minor < kFirstWithUnlockedLookups ||
                                                   !(is_ucps_cache(name) || state_ == State::on_trial));
  constexpr Word kMostDeadBytes = Word{8} << 20;
  const Word callers_limit = hurries_unpins ? params[layout.max_unreleased] : 0;
  if (hurries_unpins) params[layout.max_unreleased] = std::min(callers_limit, kMostDeadBytes);
  const ucs_status_t status = create_it();
  params[layout.ops] = callers_ops;
  if (hurries_unpins) params[layout.max_unreleased] = callers_limit;
  if (status != UCS_OK) return status;
  guarded->address = reinterpret_cast<Word>(*cache);
  guarded->size = malloc_usable_size(*cache);
  job::start_chore(&monitor, [](void* /*monitor*/) { unpin_freed(); });
  return status;
}

// Its memory may be another table's as soon as it is freed. With a size of one byte, it owns none.
void Guard::destroy(void* cache) const noexcept {
  const std::lock_guard locked(creating);
  GuardedCache* guarded =
      caches.find([&](const GuardedCache& one) { return one.address == reinterpret_cast<Word>(cache); });
  if (guarded != nullptr && guarded->size != 0) guarded->size = 1;
  real_destroy_(cache);
  if (guarded == nullptr) return;
  guarded->size = 0;
  guarded->address = 0;
  if (caches.find([](const GuardedCache& one) { return one.address != 0; }) == nullptr)
    job::end_chore(&monitor);
}

// UCX's calls have no room for the guard, so each copy gets functions of its own.
template <size_t index>
void Guard::redirect_as() {
  if constexpr (index == kMostCopies) {
    detail::fail(EOPNOTSUPP, "the process has more than ", kMostCopies, " copies of UCX");
  } else if (guards[index] != nullptr) {
    redirect_as<index + 1>();
  } else {
    guards[index] = this;
    const auto redirect = [&]<typename Result, typename... Arguments>(
                              const char* name, Result (*&real)(Arguments...), auto ours) {
      real = library_.find<Result(Arguments...)>(name);
      if (real == nullptr ||
          !pindown_redirect(name, reinterpret_cast<void*>(real),
                            reinterpret_cast<void*>(static_cast<Result (*)(Arguments...)>(ours))))
        detail::fail(EOPNOTSUPP, "the guard cannot get at its ", name);
    };
    redirect("ucs_pgtable_lookup", real_look_up_,
             [](auto... all) { return guards[index].load()->look_up(all...); });
    redirect("ucs_rcache_get", real_get_, [](auto... all) { return guards[index].load()->get(all...); });
    redirect("ucs_rcache_destroy", real_destroy_,
             [](auto... all) { return guards[index].load()->destroy(all...); });
  }
}

void Guard::start() noexcept try {
  state_ = State::off;
  if (const char* obstacle = job::why_cannot_guard()) throw std::runtime_error(obstacle);
  report_unmap_ = library_.find<void(void*, size_t)>("ucm_vm_munmap");
  if (report_unmap_ == nullptr) detail::fail(EOPNOTSUPP, "the guard cannot get at its ucm_vm_munmap");
  if (library_.known())
    look_up_memory_type_ =
        library_.find<ucs_status_t(const void*, size_t, void*)>("ucs_memtype_cache_lookup");
  static const int fork_error = pthread_atfork(nullptr, nullptr, after_fork_in_child);
  if (fork_error != 0) detail::fail_errno(fork_error, "pthread_atfork");
  redirect_as<0>();
  state_ = State::untried;
} catch (const std::exception& error) {
  job::keep_out_of(name_, error.what());
}

// A trial's hits are not the program's.
void Guard::begin_trial() noexcept {
  static job::HitCounter hits_on_trial;
  view().hits = &hits_on_trial;
  state_ = State::on_trial;
}

void Guard::end_trial(bool passed) noexcept try {
  view() = {};
  state_ = passed ? State::proved : State::off;
  if (passed) return job::note_way(name_, "guard", why_);
  stop_guarding(this);
  job::keep_out_of(name_, "the guard failed its trial" + (why_.empty() ? "" : ", and " + why_));
} catch (const std::bad_alloc&) {
  // Only the statistics lack it.
}

Guard::TrialCounts Guard::trial_counts() noexcept {
  return {view().watched, view().hits != nullptr ? uint64_t{view().hits->hits} : 0};
}

}  // namespace pindown::ucx
