#include "rcache/cache.hpp"

#include <bit>

#include "base/chores.hpp"
#include "base/error.hpp"
#include "config/settings.hpp"
#include "device/callers_dmabuf.hpp"
#include "device/gpu_drivers.hpp"
#include "rcache/registry.hpp"
#include "recycle/recycling.hpp"

namespace pindown::detail {

Cache::Cache(std::vector<Backend> backends, const pindown_options& settings)
    : pindown_inline_cache{}, backends_(std::move(backends)), settings_(settings) {
  lookup_.changes().adopt(subscribe(SubscriptionOptions::from(settings_)));
}

Cache* Cache::create(std::span<const pindown_backend> backends, const pindown_options* options) {
  std::vector<Backend> domains(backends.begin(), backends.end());
  for (const Backend& other : domains) domains.front().limit_to(other);
  // The environment cannot give a thread to a backend that has not allowed one.
  const bool allows_a_thread = domains.front().has(PINDOWN_BACKEND_UNPINS_ANYWHERE);
  const pindown_options settings =
      read_settings(options, allows_a_thread ? kEverySetting : kEverySetting & ~kProgressThread);
  auto* cache = new Cache(std::move(domains), settings);
  if (allows_a_thread && ((settings.flags | settings.flags_off) & PINDOWN_PROGRESS_THREAD) == 0)
    cache->chore_ = Chore::not_yet_due;
  try {
    register_cache(*cache);
    cache->budget_.join(ProcessBudget::get(), cache->evictor_);
    cache->finish_start();
  } catch (...) {
    cache->destroy();
    throw;
  }
  return cache;
}

// The last steps, which need the lock to be free.
void Cache::finish_start() {
  start_recycling();
  if (const pindown_observer* observer = process_observer) observer->cache_began(this);
  if (budget_.shared()) budget_.process()->ask_others_to_shrink(evictor_);
  if ((settings_.flags & PINDOWN_PROGRESS_THREAD) == 0) return;
  descriptor_of_changes();  // so that a failure to make it is the caller's
  progress_thread_ = std::make_unique<ProgressThread>([this] { return descriptor_of_changes(); });
}

void Cache::start_chore() noexcept {
  constexpr size_t kMostDeviceRegions = 16'384;
  if (Chore expected = Chore::not_yet_due; !chore_.compare_exchange_strong(expected, Chore::started)) return;
  Chores::start(this, [](void* owner) {
    auto& cache = *static_cast<Cache*>(owner);
    if (cache.chore_ == Chore::started) c_boundary([&] { cache.lock_and_make_progress(kMostDeviceRegions); });
  });
}

// Another thread may be about to start it, so it can outlast this call. But it then does nothing.
void Cache::end_chore() noexcept {
  chore_ = Chore::declined;
  Chores::end(this);
}

// On return, the idle regions whose pages have changed are unpinned.
CacheLock Cache::lock_and_catch_up() {
  if (inherited()) restart_in_child();
  CacheLock lock(mutex_);
  evictor_.note_caller();
  retirement_.invalidate_changed();
  retirement_.finish_unlocking(lock);
  evictor_.shrink_if_asked_unlocking(lock);
  return lock;
}

// As that, and the backend has done what it could only do on this thread.
CacheLock Cache::lock_and_make_progress(size_t most_device_regions) {
  if (!inherited()) lookup_.changes().subscription().probe_some_shared();
  CacheLock lock = lock_and_catch_up();
  devices_.sweep_unlocking(lock, most_device_regions);
  if (budget_.look_at_rest_unlocking(lock)) evictor_.shrink_unlocking(lock);
  evictor_.delayed_unpins().ask_unlocking(lock, false);
  return lock;
}

// While a change is still on its way to the counter, nothing that is cached can be trusted.
bool Cache::probe(Range bytes) {
  return inherited() || lookup_.changes().subscription().probe(pages_of(bytes.begin, bytes.size()));
}

pindown_region* Cache::hit_without_lock(const Request& request) noexcept {
  pindown_region* referenced = nullptr;
  if (lookup_.hit_through_tree(request, referenced)) {
    const Region& region = static_cast<LookupEntry*>(referenced)->region();
    if (!region.has(Region::kOnDevice) ||
        (!DeviceRegions::hit_should_sweep() && DeviceRegions::serves(region, request))) {
      settle_if_due(*region.entry);
      return referenced;
    }
    lookup_.uncount_hit();
  }
  if (referenced != nullptr) take_back(*static_cast<LookupEntry*>(referenced));
  return nullptr;
}

// If an idle region declines the request, `piece` is set to a part of that: large enough that a few dozen
// serve every small request there. With no `piece`, there will be no miss, so that region serves after all.
Region* Cache::hit_with_lock_unlocking(CacheLock& lock, const Request& request, Range* piece) noexcept {
  while (Region* region = lookup_.find(request)) {
    if (piece != nullptr && region->declines(request.transfer)) {
      if (!lookup_.references().held(*region)) {
        const uintptr_t mask = std::max(std::bit_floor(region->range().size() / 32), page_size()) - 1;
        const Range bytes = request.transfer.bytes();
        *piece = region->spec().bytes.intersection({bytes.begin & ~mask, ((bytes.end - 1) | mask) + 1});
        return nullptr;
      }
      Lookup::stop_declining(*region);
    }
    lookup_.hit_with_lock(*region, request.transfer);
    bool serves = !region->has(Region::kOnDevice);
    if (!serves) {
      devices_.sweep_unlocking(lock, 1);
      const Unlocked unlocked(lock);
      serves = DeviceRegions::serves(*region, request);
    }
    if (serves) {
      ++stats_.hits;
      if (++region->locked_hits % UINT16_MAX == 0) lookup_.references().settle(*region);
      lookup_.extend_own_counters();
      return region;
    }
    devices_.end_freed_unlocking(lock, *region);
    --region->locked_references;
    evictor_.after_release_unlocking(lock, *region);
  }
  return nullptr;
}

// The call may leave the lock unlocked when it throws.
template <typename Call>
auto Cache::noting_failure(CacheLock& lock, Call call) {
  const uint64_t events = room_.events();
  try {
    return call();
  } catch (const Error& error) {
    if (!lock.owns_lock()) lock.lock();
    room_.note_failure(events, out_of_room(error.code()));
    lock.unlock();  // as a throw takes the loader's lock
    throw;
  }
}

// It goes round again when a miss has come upon a GPU's driver, or another thread's pin of the same memory.
// It waits for such a pin only once, as one that cannot be kept serves nobody else.
Region& Cache::hit_or_miss_unlocking(CacheLock& lock, Request& request, const RegionSpec& wanted,
                                     bool trusted, std::unique_ptr<DeviceMemory>& device) {
  constexpr int kMostRoundsToShare = 4;
  bool may_share = trusted;
  for (int round = 1;; ++round) {
    const bool may_reuse = trusted && lookup_.index().has_overlap(wanted.bytes, wanted.iova_offset);
    if (may_reuse) {
      if (Region* region = hit_with_lock_unlocking(lock, request, &request.piece)) return *region;
      const Region* twin = may_share ? lookup_.find_cover(request, Region::State::pinning) : nullptr;
      if (twin != nullptr) {
        await_unlocking(
            lock, [&] { return lookup_.find_cover(request, Region::State::pinning) == twin; },
            kPatienceForAPin);
        may_share = false;
        continue;
      }
    }
    request.searched_at.reset();
    if (may_share && round < kMostRoundsToShare) request.searched_at = lookup_.insertions();
    const unsigned drivers = known_gpu_drivers();
    if (drivers != 0 || request.dmabuf != nullptr) {
      devices_.sweep_unlocking(lock, 1);
      const Unlocked unlocked(lock);
      device = request.dmabuf != nullptr ? std::make_unique<CallersDmabuf>(*request.dmabuf)
                                         : find_gpu_memory(request.transfer.bytes());
    }
    Region* region =
        device ? registrar_.device_miss_unlocking(lock, request, device)
               : registrar_.miss_unlocking(lock, request, wanted, may_reuse && request.merges(), drivers);
    if (region != nullptr) return *region;
  }
}

pindown_region* Cache::acquire(Request request) {
  const RegionSpec wanted = registrar_.spec_for(request);
  const bool trusted = !request.exact && probe(wanted.bytes);
  if (pindown_region* found = trusted ? hit_without_lock(request) : nullptr) return found;

  ReferenceCounts::enrol_thread();
  std::unique_ptr<DeviceMemory> device;  // before the lock, so that it is freed without that
  CacheLock lock = lock_and_catch_up();
  const Region* region =
      noting_failure(lock, [&] { return &hit_or_miss_unlocking(lock, request, wanted, trusted, device); });
  lookup_.extend_own_counters();
  lock.unlock();
  if (region->has(Region::kWasKept)) {
    if (chore_ == Chore::not_yet_due) start_chore();
    yield_at_forks();
  }
  return region->entry;
}

pindown_region* Cache::look_up(const Request& request) {
  if (!probe(registrar_.spec_for(request).bytes)) return nullptr;
  if (pindown_region* found = hit_without_lock(request)) return found;
  ReferenceCounts::enrol_thread();
  CacheLock lock = lock_and_catch_up();
  const Region* region = hit_with_lock_unlocking(lock, request, nullptr);
  return region != nullptr ? region->entry : nullptr;
}

// Once the entry has closed, a thread may be summing the references. The lock waits for that to finish.
void Cache::hold(LookupEntry& entry) noexcept {
  const bool counted = lookup_.references().take(entry);
  if (counted && !entry.closed()) return settle_if_due(entry);
  const CacheLock lock(mutex_);
  if (references_after_end_ != 0) {
    ++references_after_end_;
    return;
  }
  if (!counted) ++entry.region().locked_references;
  lookup_.references().settle(entry.region());
}

void Cache::settle_if_due(LookupEntry& entry) noexcept {
  if (!lookup_.references().is_unsettled(entry)) return;
  const CacheLock lock(mutex_);
  lookup_.references().settle(entry.region());
}

bool Cache::valid(Region& region) {
  if (region.entry->closed() || !probe(region.range())) return false;
  const DeviceMemory* device = region.device();
  const bool freed = device != nullptr && !device->unchanged(region.spec().bytes);
  if (freed || !lookup_.changes().drained()) {
    CacheLock lock = lock_and_catch_up();
    if (freed) devices_.end_freed_unlocking(lock, region);
  }
  return !region.entry->closed();
}

RegionExtras& Cache::extras_of(Region& region) {
  CacheLock lock(mutex_);
  RegionExtras* extras = pool_.extras_of(region);
  lock.unlock();
  if (extras == nullptr) throw std::bad_alloc();
  return *extras;
}

pindown_key Cache::make_key(Region& region, size_t domain) {
  if (references_after_end_ != 0) fail(ESTALE, "the cache has been destroyed");
  std::ignore = valid(region);
  CacheLock lock = lock_and_catch_up();
  pindown_key key{};
  noting_failure(lock, [&] {
    while (!Domains::find(region, domain, key)) domains_.register_unlocking(lock, region, domain);
  });
  return key;
}

void Cache::listen(const pindown_listener& listener) {
  end_chore();
  CacheLock lock(mutex_);
  const bool first = retirement_.set_listener(listener);
  lock.unlock();
  if (!first) fail(EBUSY, "the cache has a listener already");
}

void Cache::add_waiter(std::unique_ptr<DrainWaiters::Waiter> waiter) noexcept {
  CacheLock lock(mutex_);
  retirement_.add_waiter_unlocking(lock, std::move(waiter));
}

// Another thread may have seen the reference, and left the unpin to us.
void Cache::take_back(LookupEntry& entry) noexcept {
  lookup_.references().take_back(entry);
  if (entry.reports_releases()) report_release(entry.region());
}

void Cache::release_with_lock(Region& region) noexcept {
  ReferenceCounts::enrol_thread();
  CacheLock lock(mutex_);
  if (references_after_end_ != 0) {
    const bool last = --references_after_end_ == 0;
    lock.unlock();
    if (last) delete this;
    return;
  }
  lookup_.extend_own_counters();
  --region.locked_references;
  after_release_unlocking(lock, region);
}

// The caller no longer holds the region, so it may be in any state, or even stand for other pages by now.
void Cache::report_release(Region& region) noexcept {
  if (!region.entry->reports_releases() && lookup_.changes().drained()) return settle_if_due(*region.entry);
  CacheLock lock(mutex_);
  after_release_unlocking(lock, region);
}

void Cache::after_release_unlocking(CacheLock& lock, Region& region) noexcept {
  evictor_.note_caller();
  lookup_.references().settle(region);
  if (!disown_if_inherited()) retirement_.invalidate_changed();
  retirement_.finish_unlocking(lock);
  evictor_.after_release_unlocking(lock, region);
  room_.note_release();
}

void Cache::flush(Range range, std::optional<uint64_t> iova_offset) {
  CacheLock lock = lock_and_catch_up();
  retirement_.flush_unlocking(lock, range, iova_offset);
  evictor_.delayed_unpins().ask_unlocking(lock, false);
}

void Cache::accept_promise(Range range) {
  if (inherited()) restart_in_child();
  if (const Refusal* refusal = lookup_.changes().subscription().accept_promise(range))
    fail(refusal->code, "cannot keep ", range.size(), " bytes at ", range.pointer(), ": ", refusal->reason);
}

bool Cache::evict_one() {
  CacheLock lock = lock_and_catch_up();
  return evictor_.evict_one_unlocking(lock);
}

void Cache::progress() {
  if (inherited()) restart_in_child();
  {
    const CacheLock lock(mutex_);
    room_.clear();
    lookup_.changes().subscription().clear_descriptor();
  }
  lock_and_make_progress();
}

// It makes progress afterwards, since a change from before there was a descriptor does not signal it.
int Cache::descriptor_of_changes() {
  if (inherited()) restart_in_child();
  CacheLock lock(mutex_);
  const int fd = lookup_.changes().subscription().descriptor();
  lookup_.changes().subscription().clear_descriptor();
  lock.unlock();
  lock_and_make_progress();
  return fd;
}

int Cache::descriptor() {
  end_chore();
  descriptor_of_changes();
  const CacheLock lock(mutex_);
  return room_.descriptor(lookup_.changes().subscription());
}

pindown_stats Cache::current_stats() {
  lock_and_make_progress();
  return stats();
}

pindown_stats Cache::stats() noexcept {
  const CacheLock lock(mutex_);
  pindown_stats stats{};
  if (!inherited()) {
    stats = stats_;
    stats.hits += lookup_.references().hits();
    stats.regions = budget_.used().regions;
    stats.bytes = budget_.used().bytes + evictor_.delayed_unpins().known();
    stats.peak_bytes = std::max(stats.peak_bytes, evictor_.delayed_unpins().known());
  }
  stats.monitor = lookup_.changes().subscription().kind();
  stats.max_bytes = budget_.ceiling().bytes;
  stats.max_regions = budget_.ceiling().regions;
  return stats;
}

void Cache::add_figures(pindown_figures& figures) noexcept {
  const CacheLock lock(mutex_);
  if (inherited()) return;
  HitTally& tally = lookup_.tally();
  tally.sweep(lookup_.index());
  figures.bytes_hit += tally.bytes_of(stats_.hits + lookup_.references().hits());
  figures.stale_requests += tally.stale_hits();
}

bool Cache::consistent() {
  const CacheLock lock(mutex_);
  Amount in_tree;
  Amount on_clock;
  size_t cached = 0;
  bool reports_agree = true;
  lookup_.index().for_each_overlap(kAllAddresses, std::nullopt, [&](const Region& region) {
    in_tree += region.charge();
    if (region.state != Region::State::cached) return;
    ++cached;
    if (!EvictionPolicy::known_held(region)) on_clock += region.charge();
    reports_agree = reports_agree && region.entry->reports_releases() == EvictionPolicy::known_held(region);
  });
  return lookup_.consistent() && reports_agree && cached == policy_.size() && on_clock == policy_.idle() &&
         budget_.used().covers(in_tree + Amount{0, retirement_.awaiting_release()}) &&
         !budget_.limits().forbid(budget_.used());
}

// The fork leaves the parent's pages to be copied at its next write, unless they have long-term pins.
void Cache::before_fork() noexcept {
  mutex_.lock();
  if (!backend_.has(PINDOWN_BACKEND_LONG_TERM_PINS)) lookup_.changes().lose_all();
}

void Cache::note_end_of_thread(size_t index) noexcept {
  const CacheLock lock(mutex_);
  lookup_.references().fold(index);
}

// In a forked child, retires every region so that none is unpinned. This waits for the child's first slow
// call, since most children only exec.
bool Cache::disown_if_inherited() noexcept {
  if (!inherited()) return false;
  if (std::exchange(disowned_, true)) return true;
  retirement_.disown_all();
  budget_.forget_parent();
  evictor_.delayed_unpins().forget();
  lookup_.tally().forget();
  stats_ = {};
  stats_.hits -= lookup_.references().hits();
  room_ = {};
  std::ignore = progress_thread_.release();  // the threads did not come along
  if (chore_ == Chore::started) chore_ = Chore::not_yet_due;
  return true;
}

void Cache::restart_in_child() {
  SubscriptionPtr fresh = subscribe(SubscriptionOptions::from(settings_));
  ProcessBudget& process = ProcessBudget::get();
  {
    CacheLock lock(mutex_);
    if (!disown_if_inherited()) return;  // another thread was first
    lookup_.changes().adopt(std::move(fresh));
    budget_.join(process, evictor_);
    disowned_ = false;
    retirement_.finish_unlocking(lock);
  }
  finish_start();
}

// It leaves the process's budget last, so that another cache that needs the room can wait for its unpins.
void Cache::destroy() noexcept {
  const NoCancellation uncancellable;
  end_chore();
  if (!inherited()) progress_thread_.reset();
  CacheLock lock(mutex_);
  if (!disown_if_inherited()) retirement_.invalidate_changed();  // so that the last invalidations are counted
  const RegionList regions = retirement_.unpin_all_unlocking(lock);
  lock.unlock();
  budget_.leave();
  lock.lock();
  evictor_.delayed_unpins().ask_unlocking(lock, false);
  evictor_.delayed_unpins().forget();
  lock.unlock();
  retire_cache(*this);
  if (const pindown_observer* observer = process_observer) observer->cache_ended(this);
  lookup_.changes().end_subscription();

  for (const Region& region : regions) {
    region.entry->handle() = nullptr;
    region.entry->keys() = {};
    references_after_end_ += lookup_.references().usage(region).references;
  }
  lookup_.references().close();
  if (references_after_end_ == 0) delete this;
}

}  // namespace pindown::detail
