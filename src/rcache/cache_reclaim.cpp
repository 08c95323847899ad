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
  region.offer->access.store(Offer::kWithdrawn, std::memory_order_relaxed);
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
    if (!region.inherited) backend_.unpin(backend_.context, region.offer->handle);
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

bool Cache::fits(size_t bytes) const noexcept {
  return stats_.regions < budget_.regions.most && stats_.bytes <= budget_.bytes.most &&
         bytes <= budget_.bytes.most - stats_.bytes;
}

bool Cache::make_room(Lock& lock, size_t bytes) {
  const auto over = [](uint64_t used, uint64_t most) { return used > most ? used - most : 0; };
  const bool hopeless = bytes > budget_.bytes.most;  // then only a hard limit on regions needs room
  if (hopeless && (budget_.bytes.hard || !budget_.regions.hard)) return false;
  while (hopeless ? stats_.regions >= budget_.regions.most : !fits(bytes)) {
    const uint64_t excess = hopeless ? 0 : over(stats_.bytes, budget_.bytes.most - bytes);
    if (evict(excess, over(stats_.regions + 1, budget_.regions.most))) {
      reap(lock);
    } else if (unpinning_ > 0 && (budget_.bytes.hard || budget_.regions.hard)) {
      nap(lock);  // another thread is about to make room
    } else {
      return false;
    }
  }
  return !hopeless;
}

// Evicting a region that is small beside the budget frees little, so a stream of large ones should not.
uint32_t Cache::lives_for_a_use(const Region& region) const noexcept {
  constexpr uint64_t kSmallShare = 64;
  return region.range().size() <= budget_.bytes.most / kSmallShare ? 5 : 1;
}

// A clock whose regions earn lives by their hits. Returns whether it ended any.
bool Cache::evict(uint64_t bytes, uint64_t regions) noexcept {
  constexpr uint32_t kMostLives = 8;
  uint64_t freed_bytes = 0;
  uint64_t freed_regions = 0;
  size_t patience = clock_.size() * (kMostLives + 1);  // hits could otherwise renew lives for ever
  for (size_t held_in_a_row = 0;
       (freed_bytes < bytes || freed_regions < regions) && held_in_a_row < clock_.size();) {
    Region& region = clock_.front();
    const Holds::Usage usage = holds_.usage(region);
    held_in_a_row = usage.holds != 0 ? held_in_a_row + 1 : 0;
    if (usage.holds == 0) {
      const uint32_t hits = std::min(usage.hits - std::exchange(region.hits_seen, usage.hits), kMostLives);
      const uint32_t lives = std::min(region.lives + hits * lives_for_a_use(region), kMostLives);
      if (lives == 0 || patience == 0) {
        freed_bytes += region.range().size();
        ++freed_regions;
        end(region);
        continue;
      }
      region.lives = static_cast<uint8_t>(lives - 1);
      --patience;
    }
    clock_.splice(clock_.end(), clock_, clock_.begin());
  }
  stats_.evictions += freed_regions;
  return freed_regions > 0;
}

void Cache::flush(Range range, std::optional<uint64_t> delta) {
  Lock lock = enter();
  end_overlapping(range, [&](const Region& region) { return !delta || region.delta == *delta; });
  reap(lock);
  subscription().unwatch(range, 0, *this);  // what is left of mappings that were partly unmapped
  while (unpinning_ > 0) nap(lock);
}

bool Cache::evict_one() {
  Lock lock = enter();
  const bool evicted = evict(0, 1);
  reap(lock);
  return evicted;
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
  holds_.widen_own_lane(regions_.ids());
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
