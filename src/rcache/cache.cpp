// A cache's own life: its start, a fork, and its end.
#include "rcache/cache.hpp"

#include "base/error.hpp"
#include "rcache/registry.hpp"

namespace pindown::detail {

Cache::Cache(const pindown_backend& backend, const pindown_options& settings)
    : backend_(backend), settings_(settings), budget_(settings, backend.max_regions) {
  adopt(subscribe(SubscriptionOptions::from(settings_)));
}

Cache* Cache::create(const pindown_backend& backend, const pindown_options& settings) {
  if (backend.pin == nullptr || backend.unpin == nullptr)
    fail(EINVAL, "the backend needs both pin and unpin");
  if ((backend.modes & ~uint64_t{INT32_MAX & ~kRights}) != 0)
    fail(EINVAL, "a backend's modes are bits 5 to 30");
  auto* cache = new Cache(backend, settings);
  try {
    register_cache(*cache);
    cache->start_progress_thread();
  } catch (...) {
    cache->destroy();
    throw;
  }
  return cache;
}

void Cache::adopt(SubscriptionPtr subscription) noexcept {
  gate_ = seen_ = kClosed;
  owned_subscription_ = std::move(subscription);
  subscription_ = owned_subscription_.get();
  counter_ = &owned_subscription_->counter();
  disowned_ = false;
}

void Cache::start_progress_thread() {
  if ((settings_.flags & PINDOWN_PROGRESS_THREAD) == 0) return;
  progress_thread_ = std::make_unique<ProgressThread>(descriptor(), [this] { progress(); });
}

// Takes the lock, with the regions that changes have ended already unpinned.
Cache::Lock Cache::enter() {
  if (subscription().inherited()) {
    SubscriptionPtr fresh = subscribe(SubscriptionOptions::from(settings_));
    Lock lock(mutex_);
    if (disown_if_forked()) {
      adopt(std::move(fresh));
      reap(lock);
      lock.unlock();
      start_progress_thread();
    }
  }
  Lock lock(mutex_);
  catch_up();
  reap(lock);
  return lock;
}

// In a forked child, ends every region so that none is unpinned. It is done at the child's first slow
// call and not in the fork, which most children follow with an exec.
bool Cache::disown_if_forked() noexcept {
  if (!subscription().inherited()) return false;
  if (std::exchange(disowned_, true)) return true;
  end_overlapping(kAllAddresses, [](const Region&) { return true; });
  for (Region& region : ended_) region.inherited = true;
  for (Region& region : dead_) region.inherited = true;
  unpinning_ = 0;
  stats_ = {};
  stats_.hits -= holds_.hits();
  std::ignore = progress_thread_.release();  // the thread did not come along
  return true;
}

void Cache::progress() { enter(); }

int Cache::descriptor() {
  const Lock lock = enter();
  return subscription().descriptor();
}

pindown_stats Cache::stats() noexcept {
  const Lock lock(mutex_);
  const bool inherited = subscription().inherited();
  pindown_stats stats = inherited ? pindown_stats{} : stats_;
  if (!inherited) stats.hits += holds_.hits();
  stats.monitor = subscription().kind();
  stats.max_bytes = budget_.bytes.most;
  stats.max_regions = budget_.regions.most;
  return stats;
}

bool Cache::consistent() {
  const Lock lock(mutex_);
  bool agree = tree_.valid() && ended_.empty();
  size_t live = 0;
  uint64_t bytes = 0;
  tree_.for_each_overlap(kAllAddresses, [&](const IntervalNode& node) {
    const auto& region = static_cast<const Region&>(node);
    const Offer& hint = table_.find(region.begin);
    if (region.state == State::live) {
      ++live;
      agree = agree && !region.offer->withdrawn() && hint.region().state == State::live;
    } else {
      agree = agree && region.state == State::pending && region.offer->withdrawn();
    }
    bytes += region.range().size();
  });
  return agree && live == clock_.size() && live + dead_.size() <= stats_.regions && bytes <= stats_.bytes;
}

void Cache::destroy() noexcept {
  if (!subscription().inherited()) progress_thread_.reset();
  Lock lock(mutex_);
  if (!disown_if_forked()) {
    catch_up();  // so that the last invalidations are counted
    // The module's watches would otherwise last while a forked child has the device open.
    end_overlapping(kAllAddresses, [](const Region&) { return true; });
    for (Region& region : ended_)
      subscription().unwatch(region.range(), reinterpret_cast<uintptr_t>(&region), *this);
  }
  dead_.splice(dead_.end(), ended_);
  stats_.unpins += std::exchange(stats_.regions, 0);
  stats_.bytes = 0;
  lock.unlock();
  retire_cache(*this);
  owned_subscription_.reset();

  for (Region& region : dead_) {
    if (!region.inherited) backend_.unpin(backend_.context, region.offer->handle());
    region.offer->handle() = nullptr;
    region.offer->keys() = {};
    holds_after_end_ += holds_.usage(region).holds;
  }
  holds_.close();
  if (holds_after_end_ == 0) delete this;
}

}  // namespace pindown::detail
