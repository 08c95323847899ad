#include "rcache/cache.hpp"

#include "base/error.hpp"
#include "rcache/registry.hpp"

namespace pindown::detail {

Cache::Cache(const pindown_backend& backend, const pindown_options& settings)
    : backend_(backend), settings_(settings) {
  lookup_.changes().adopt(subscribe(SubscriptionOptions::from(settings_)));
}

Cache* Cache::create(const pindown_backend& backend, const pindown_options& settings) {
  auto* cache = new Cache(backend, settings);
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
  if (budget_.shared()) budget_.process()->ask_others_to_shrink(evictor_);
  if ((settings_.flags & PINDOWN_PROGRESS_THREAD) == 0) return;
  descriptor();  // so that a failure to make it is the caller's
  progress_thread_ = std::make_unique<ProgressThread>([this] { return descriptor(); });
}

// On return, the idle regions whose pages have changed are unpinned.
CacheLock Cache::lock_and_catch_up() {
  if (inherited()) restart_in_child();
  lookup_.changes().subscription().check_files();
  CacheLock lock(mutex_);
  retirement_.invalidate_changed();
  retirement_.finish_unlocking(lock);
  evictor_.shrink_if_asked_unlocking(lock);
  return lock;
}

pindown_region* Cache::acquire(const Request& request) {
  const RegionSpec wanted = registrar_.spec_for(request);
  // While a change is still on its way to the counter, nothing that is cached can be trusted.
  const bool trusted = !request.exact && (inherited() || lookup_.changes().subscription().await_events());
  if (pindown_region* referenced = nullptr; trusted) {
    if (lookup_.hit_through_tree(request.transfer, referenced)) return referenced;
    if (referenced != nullptr) release(*static_cast<LookupEntry*>(referenced));
  }

  ReferenceCounts::enrol_thread();
  CacheLock lock = lock_and_catch_up();
  Region* region = trusted ? lookup_.hit_with_lock(request.transfer) : nullptr;
  if (region != nullptr) {
    ++stats_.hits;
    EvictionPolicy::note_locked_hit(*region);
  } else {
    region = &registrar_.miss_unlocking(lock, request, wanted, trusted);
  }
  lookup_.extend_own_counters();
  return region->entry;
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

void Cache::report_release(Region& region) noexcept {
  CacheLock lock(mutex_);
  after_release_unlocking(lock, region);
}

// The caller no longer holds the region, so it may be in any state, or even stand for other pages by now.
void Cache::after_release_unlocking(CacheLock& lock, Region& region) noexcept {
  if (disown_if_inherited()) retirement_.finish_unlocking(lock);
  if (region.state == Region::State::cached) {
    evictor_.after_release_unlocking(lock, region);
  } else if (region.state == Region::State::retired) {
    retirement_.unpin_if_idle_unlocking(lock, region);
  }
}

void Cache::flush(Range range, std::optional<uint64_t> iova_offset) {
  CacheLock lock = lock_and_catch_up();
  retirement_.flush_unlocking(lock, range, iova_offset);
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
    lookup_.changes().subscription().clear_descriptor();
  }
  lock_and_catch_up();
}

// It makes progress afterwards, since a change from before there was a descriptor does not signal it.
int Cache::descriptor() {
  if (inherited()) restart_in_child();
  CacheLock lock(mutex_);
  const int fd = lookup_.changes().subscription().descriptor();
  lock.unlock();
  progress();
  return fd;
}

pindown_stats Cache::current_stats() {
  {
    CacheLock lock = lock_and_catch_up();
    evictor_.delayed_unpins().ask_unlocking(lock, false);
  }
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

bool Cache::consistent() {
  const CacheLock lock(mutex_);
  Amount in_tree;
  Amount on_clock;
  size_t cached = 0;
  bool reports_agree = true;
  lookup_.tree().for_each_overlap(kAllAddresses, [&](const IntervalNode& node) {
    const auto& region = static_cast<const Region&>(node);
    in_tree += {region.range().size(), 1};
    if (region.state != Region::State::cached) return;
    ++cached;
    if (!EvictionPolicy::known_held(region)) on_clock += {region.range().size(), 1};
    reports_agree = reports_agree && region.entry->reports_releases() == EvictionPolicy::known_held(region);
  });
  return lookup_.consistent() && reports_agree && cached == policy_.size() && on_clock == policy_.idle() &&
         budget_.used().covers(in_tree + Amount{0, retirement_.awaiting_release()}) &&
         !budget_.limits().forbid(budget_.used());
}

// In a forked child, retires every region so that none is unpinned. This waits for the child's first slow
// call, since most children only exec.
bool Cache::disown_if_inherited() noexcept {
  if (!inherited()) return false;
  if (std::exchange(disowned_, true)) return true;
  retirement_.disown_all();
  budget_.forget_parent();
  evictor_.delayed_unpins().forget();
  stats_ = {};
  stats_.hits -= lookup_.references().hits();
  std::ignore = progress_thread_.release();  // the thread did not come along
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
  if (!inherited()) progress_thread_.reset();
  CacheLock lock(mutex_);
  if (!disown_if_inherited()) retirement_.invalidate_changed();  // so that the last invalidations are counted
  const RegionList regions = retirement_.unpin_all_unlocking(lock);
  lock.unlock();
  budget_.leave();
  lock.lock();
  evictor_.delayed_unpins().forget();
  lock.unlock();
  retire_cache(*this);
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
