// How regions end: by a change, an eviction or a flush. Each is then unpinned once, after its last holder.
#include <thread>

#include "rcache/cache.hpp"

namespace pindown::detail {

void Cache::catch_up() noexcept {
  Subscription& source = subscription();
  const uint64_t changes = source.counter().load();
  if (changes == seen_.load(std::memory_order_relaxed)) return;
  source.drain(*this);
  // These pair with the loads in hit and hit_without_lock.
  seen_.store(changes, std::memory_order_release);
  gate_.store(source.probes() ? kClosed : changes, std::memory_order_release);
}

void Cache::on_change(Range range) noexcept {
  end_overlapping(range, [this](const Region& region) {
    if (region.state == State::live) ++stats_.invalidations;
    return true;
  });
}

// Takes a live or pending region out of reach. The thread that is pinning a pending one does the rest.
void Cache::end(Region& region) noexcept {
  tree_.erase(region);
  if (region.state == State::pending) {
    region.state = State::passing;
    return;
  }
  region.offer->withdraw();
  region.state = State::dead;
  ended_.splice(ended_.end(), clock_, clock_.iterator_to(region));
  table_.withdraw(region);
}

// The rest of ending comes after a whole batch has left the tree, so that it is done for survivors only.
void Cache::reap(Lock& lock) noexcept {
  if (ended_.empty()) return;
  holds_.barrier();
  RegionList idle;
  while (!ended_.empty()) {
    Region& region = ended_.front();
    const Range range = region.range();
    tree_.for_each_overlap(range, [&](IntervalNode& node) {
      auto& hidden = static_cast<Region&>(node);
      if (hidden.state == State::live) table_.publish(hidden, range.intersection(hidden.range()));
    });
    if (!region.inherited) subscription().unwatch(range, reinterpret_cast<uintptr_t>(&region), *this);
    RegionList& next = holds_.usage(region).holds == 0 ? idle : dead_;
    next.splice(next.end(), ended_, ended_.begin());
  }
  unpin(lock, idle);
}

void Cache::unpin(Lock& lock, RegionList& idle) noexcept {
  if (idle.empty()) return;
  for (Region& region : idle) region.state = State::unused;
  ++unpinning_;
  lock.unlock();
  for (const Region& region : idle) {
    if (!region.inherited) backend_.unpin(backend_.context, region.offer->handle());
  }
  lock.lock();
  --unpinning_;
  idle.clear_and_dispose([this](Region* region) {
    if (!region->inherited) ++stats_.unpins;
    recycle(*region);
  });
}

void Cache::recycle(Region& region) noexcept {
  if (!region.inherited) {
    --stats_.regions;
    stats_.bytes -= region.shape().pinned_bytes();
  }
  region.state = State::unused;
  regions_.give(region);
}

void Cache::nap(Lock& lock) {
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(50));
  lock.lock();
}

void Cache::flush(Range range, std::optional<uint64_t> delta) {
  Lock lock = enter();
  end_overlapping(range, [&](const Region& region) { return !delta || region.delta == *delta; });
  reap(lock);
  subscription().unwatch(range, 0, *this);  // what is left of mappings that were partly unmapped
  while (unpinning_ > 0) nap(lock);
}

void Cache::release_locked(Region& region) noexcept {
  Holds::enrol_thread();
  Lock lock(mutex_);
  if (holds_after_end_ != 0) {
    const bool last = --holds_after_end_ == 0;
    lock.unlock();
    if (last) delete this;
    return;
  }
  holds_.widen_own_lane(regions_.offers());
  --region.locked_holds;
  bury_if_idle(lock, region);
}

void Cache::bury_if_idle(Region& region) noexcept {
  Lock lock(mutex_);
  bury_if_idle(lock, region);
}

void Cache::bury_if_idle(Lock& lock, Region& region) noexcept {
  if (disown_if_forked()) reap(lock);
  if (region.state != State::dead || holds_.usage(region).holds != 0) return;
  RegionList idle;
  idle.splice(idle.end(), dead_, dead_.iterator_to(region));
  unpin(lock, idle);
}

}  // namespace pindown::detail
