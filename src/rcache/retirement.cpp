#include "rcache/retirement.hpp"

#include "base/backoff.hpp"

namespace pindown::detail {

using State = Region::State;

void Retirement::on_change(Range range) noexcept {
  stats_.invalidations += retire_overlapping(range, [](const Region&) { return true; });
}

void Retirement::retire(RegionList& regions) noexcept {
  regions.clear_and_dispose([this](Region* region) {
    lookup_.remove(*region);
    if (region->state == State::pinning) return region->become(State::pinning_uncached);
    region->become(State::retired);
    awaiting_barrier_.push_back(*region);
  });
}

void Retirement::unwatch(const Region& region) noexcept {
  if (region.inherited) return;
  lookup_.changes().subscription().unwatch(region.range(), reinterpret_cast<uintptr_t>(&region), *this);
}

// Hints and watches are put right after the whole batch has left the tree, so only for regions that stay.
void Retirement::finish_unlocking(CacheLock& lock) noexcept {
  if (awaiting_barrier_.empty()) return;
  lookup_.references().barrier();
  Batch idle;
  awaiting_barrier_.clear_and_dispose([&](Region* region) {
    lookup_.restore_hints(region->range());
    unwatch(*region);
    (lookup_.references().held(*region) ? awaiting_release_ : idle.regions).push_back(*region);
  });
  unpin_unlocking(lock, idle);
}

void Retirement::abandon(Region& region, bool watched, bool pinned) noexcept {
  if (region.state == State::pinning) {
    lookup_.remove(region);
    region.become(State::pinning_uncached);
  }
  if (watched) unwatch(region);
  if (pinned) {
    region.become(State::retired);
    awaiting_release_.push_back(region);
  } else {
    --region.locked_references;
    budget_.refund({region.range().size(), 1});
    pool_.free(region);
  }
}

void Retirement::unpin_if_idle_unlocking(CacheLock& lock, Region& region) noexcept {
  assert(region.state == State::retired && awaiting_barrier_.empty());
  if (lookup_.references().held(region)) return;
  Batch idle;
  idle.regions.splice(idle.regions.end(), awaiting_release_, awaiting_release_.iterator_to(region));
  unpin_unlocking(lock, idle);
}

// The caller frees the records.
void Retirement::call_backend_unlocking(CacheLock& lock, Batch& batch) noexcept {
  for (Region& region : batch.regions) region.become(State::unpinning);
  batch.number = ++batches_begun_;
  batches_.push_back(batch);
  {
    const Unlocked unlocked(lock);
    size_t done = 0;
    for (const Region& region : batch.regions) {
      if (!region.inherited) backend_.unpin(region);
      batch.done.store(++done, std::memory_order_release);  // pairs with the load in await_unlocking
    }
  }
  batches_.erase(batches_.iterator_to(batch));
  Amount amount;
  for (const Region& region : batch.regions) {
    if (!region.inherited) amount += {region.range().size(), 1};
  }
  if (amount.regions == 0) return;
  budget_.refund(amount);
  budget_.process()->count_unpin();
  unpinned_ += amount;
  stats_.unpins += amount.regions;
}

void Retirement::unpin_unlocking(CacheLock& lock, Batch& batch) noexcept {
  if (batch.regions.empty()) return;
  call_backend_unlocking(lock, batch);
  batch.regions.clear_and_dispose([this](Region* region) { pool_.free(*region); });
}

// Batches that begin during the wait do not count, so it is bounded. Nor does one of the calling thread's,
// which is there if a backend has called another cache.
template <typename Choose>
bool Retirement::await_unlocking(CacheLock& lock, Choose choose) noexcept {
  const uint64_t latest = batches_begun_;
  const auto awaited = [&](const Batch& batch) {
    if (batch.number > latest || pthread_equal(batch.thread, pthread_self()) != 0) return false;
    // A batch that is done still has to refund the budget, which its last region stands for.
    const size_t done = std::min(batch.done.load(std::memory_order_acquire), batch.regions.size() - 1);
    return std::any_of(std::next(batch.regions.begin(), static_cast<ptrdiff_t>(done)), batch.regions.end(),
                       choose);
  };
  bool waited = false;
  for (; std::any_of(batches_.begin(), batches_.end(), awaited); waited = true) {
    const Unlocked unlocked(lock);
    Backoff::sleep();
  }
  return waited;
}

bool Retirement::await_unpins_unlocking(CacheLock& lock) noexcept {
  return await_unlocking(lock, [](const Region&) { return true; });
}

void Retirement::flush_unlocking(CacheLock& lock, Range range, std::optional<uint64_t> iova_offset) noexcept {
  const auto flushed = [&](const Region& region) {
    return region.range().overlaps(range) && (!iova_offset || region.iova_offset == *iova_offset);
  };
  retire_overlapping(range, flushed);
  finish_unlocking(lock);
  lookup_.changes().subscription().unwatch(range, 0, *this);  // what is left of partly unmapped mappings
  await_unlocking(lock, flushed);
}

void Retirement::disown_all() noexcept {
  retire_overlapping(kAllAddresses, [](const Region&) { return true; });
  for (Region& region : awaiting_barrier_) region.inherited = true;
  for (Region& region : awaiting_release_) region.inherited = true;
  new (&batches_) decltype(batches_);  // their threads did not come along
}

RegionList Retirement::unpin_all_unlocking(CacheLock& lock) noexcept {
  retire_overlapping(kAllAddresses, [](const Region&) { return true; });
  // The module's watches would otherwise last while a forked child has the device open.
  for (const Region& region : awaiting_barrier_) unwatch(region);
  Batch all;
  all.regions.splice(all.regions.end(), awaiting_barrier_);
  all.regions.splice(all.regions.end(), awaiting_release_);
  if (!all.regions.empty()) call_backend_unlocking(lock, all);
  return std::move(all.regions);
}

}  // namespace pindown::detail
