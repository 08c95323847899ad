#include "rcache/retirement.hpp"

#include "device/device_memory.hpp"

namespace pindown::detail {

using State = Region::State;

namespace {

// The steps that need no lock. Returns how many pins the region had.
size_t unpin_everywhere(const Backend& backend, const pindown_listener& listener, const Region& region) {
  RegionExtras* extras = region.extras;
  size_t pins = 0;
  if (!region.inherited) {
    if (listener.ended != nullptr && !region.end_announced)
      listener.ended(listener.context, region.entry, region.end_cause);
    if (listener.unpinning != nullptr) listener.unpinning(listener.context, region.entry);
    backend.unpin(region, region.entry->handle());
    ++pins;
  }
  if (extras == nullptr) return pins;
  for (DomainKey& key : extras->domain_keys) {
    if (const Backend* other = key.backend.exchange(nullptr); other != nullptr && !region.inherited)
      other->unpin(region, key.handle), ++pins;
  }
  extras->callers_data = nullptr;
  delete std::exchange(extras->device, nullptr);
  return pins;
}

}  // namespace

void Retirement::on_change(Range range) noexcept {
  stats_.invalidations +=
      retire_overlapping(range, std::nullopt, PINDOWN_END_CHANGED, [&](const Region& region) {
        if (region.state == State::cached) note_end_by_change(region.range(), range);
        return true;
      });
}

size_t Retirement::retire_one(Region& region, pindown_end_cause cause) noexcept {
  if (region.state != State::cached) return 0;
  policy_.remove(region);
  begin_to_retire(region, cause);
  return 1;
}

void Retirement::retire_all() noexcept {
  retire_overlapping(kAllAddresses, std::nullopt, PINDOWN_END_FLUSHED, [](const Region&) { return true; });
}

void Retirement::retire(RegionList& regions, pindown_end_cause cause) noexcept {
  regions.clear_and_dispose([&](Region* region) { begin_to_retire(*region, cause); });
}

void Retirement::begin_to_retire(Region& region, pindown_end_cause cause) noexcept {
  region.end_cause = cause;
  if (DeviceMemory* device = region.device()) device->unlink();
  lookup_.remove(region);
  if (region.state == State::pinning) return region.become(State::pinning_uncached);
  region.become(State::retired);
  awaiting_barrier_.push_back(region);
}

void Retirement::unwatch(const Region& region) noexcept {
  if (region.inherited || region.has(Region::kOnDevice)) return;
  lookup_.changes().subscription().unwatch(region.range(), reinterpret_cast<uintptr_t>(&region));
}

// Hints and watches are put right after the whole batch has left the tree, so only for regions that stay.
void Retirement::finish_unlocking(CacheLock& lock) noexcept {
  if (awaiting_barrier_.empty()) return;
  lookup_.references().barrier();
  Batch idle;
  awaiting_barrier_.clear_and_dispose([&](Region* region) {
    lookup_.restore_hints(*region);
    unwatch(*region);
    const ReferenceCounts::Usage usage = lookup_.references().usage(*region);
    lookup_.tally().end(*region, usage.hits);
    if (usage.references == 0) return idle.regions.push_back(*region);
    waiters_.add(*region);
    // The holder may yet hand out its key, so the listener hears early only if that key is no good.
    if (listener_.ended == nullptr || region->inherited || !region->is_revoked())
      return awaiting_release_.push_back(*region);
    ++region->locked_references;
    awaiting_listener_.push_back(*region);
  });
  unpin_unlocking(lock, idle);
  announce_held_unlocking(lock);
}

void Retirement::announce_held_unlocking(CacheLock& lock) noexcept {
  while (!awaiting_listener_.empty()) {
    Region& region = awaiting_listener_.front();
    awaiting_release_.splice(awaiting_release_.end(), awaiting_listener_, awaiting_listener_.begin());
    region.end_announced = true;
    const unsigned cause = region.end_cause;
    ++listeners_running_;
    {
      const NoCancellation uncancellable;
      const Unlocked unlocked(lock);
      listener_.ended(listener_.context, region.entry, cause);
    }
    --listeners_running_;
    --region.locked_references;
    unpin_if_idle_unlocking(lock, region);
  }
}

// The listener then hears at the unpin.
void Retirement::skip_listener() noexcept {
  for (Region& region : awaiting_listener_) --region.locked_references;
  awaiting_release_.splice(awaiting_release_.end(), awaiting_listener_);
}

void Retirement::abandon(Region& region, bool watched, bool pinned) noexcept {
  if (region.state == State::pinning) {
    lookup_.remove(region);
    region.become(State::pinning_uncached);
  }
  if (watched) unwatch(region);
  if (pinned) {
    if (region.end_cause != PINDOWN_END_CHANGED) region.end_cause = PINDOWN_END_NOT_KEPT;
    region.become(State::retired);
    waiters_.add(region);
    awaiting_release_.push_back(region);
  } else {
    --region.locked_references;
    budget_.refund(region.charge());
    if (region.device() != nullptr) region.extras.load()->device = nullptr;  // it stays the miss's own
    pool_.free(region);
  }
}

void Retirement::unpin_if_idle_unlocking(CacheLock& lock, Region& region) noexcept {
  assert(region.state == State::retired && awaiting_barrier_.empty());
  if (lookup_.references().held(region)) return;
  awaiting_release_.erase(awaiting_release_.iterator_to(region));
  Batch idle;
  idle.regions.push_back(region);
  unpin_unlocking(lock, idle);
}

// The caller frees the records.
void Retirement::call_backend_unlocking(CacheLock& lock, Batch& batch) noexcept {
  for (Region& region : batch.regions) region.become(State::unpinning);
  batch.number = ++batches_begun_;
  batches_.push_back(batch);
  const pindown_listener listener = listener_;
  size_t pins = 0;
  {
    const NoCancellation uncancellable;
    const Unlocked unlocked(lock);
    size_t done = 0;
    for (const Region& region : batch.regions) {
      pins += unpin_everywhere(backend_, listener, region);
      batch.done.store(++done, std::memory_order_release);  // pairs with the load in await_batches_unlocking
    }
  }
  batches_.erase(batches_.iterator_to(batch));
  Amount amount;
  for (Region& region : batch.regions) {
    waiters_.remove(region);
    if (region.inherited) continue;
    amount += region.charge();
    if (region.has(Region::kOnDevice)) stats_.device_bytes -= region.range().size();
  }
  if (amount.regions == 0) return;
  budget_.refund(amount);
  budget_.process()->count_unpin();
  unpinned_ += amount;
  stats_.unpins += pins;
}

void Retirement::unpin_unlocking(CacheLock& lock, Batch& batch) noexcept {
  if (batch.regions.empty()) return;
  call_backend_unlocking(lock, batch);
  batch.regions.clear_and_dispose([this](Region* region) { pool_.free(*region); });
  waiters_.notify_unlocking(lock);
}

bool Retirement::set_listener(const pindown_listener& listener) noexcept {
  if (has_listener()) return false;
  listener_ = listener;
  return true;
}

void Retirement::add_waiter_unlocking(CacheLock& lock,
                                      std::unique_ptr<DrainWaiters::Waiter> waiter) noexcept {
  waiters_.add(std::move(waiter));
  waiters_.notify_unlocking(lock);
}

// Batches that begin during the wait do not count, so it is bounded. Nor does one of the calling thread's,
// which is there if a backend has called another cache.
template <typename Choose>
bool Retirement::await_batches_unlocking(CacheLock& lock, Choose choose) noexcept {
  const uint64_t latest = batches_begun_;
  const auto awaited = [&](const Batch& batch) {
    if (batch.number > latest || pthread_equal(batch.thread, pthread_self()) != 0) return false;
    // A batch that is done still has to refund the budget, which its last region stands for.
    const size_t done = std::min(batch.done.load(std::memory_order_acquire), batch.regions.size() - 1);
    return std::any_of(std::next(batch.regions.begin(), static_cast<ptrdiff_t>(done)), batch.regions.end(),
                       choose);
  };
  return await_unlocking(lock, [&] { return std::any_of(batches_.begin(), batches_.end(), awaited); });
}

bool Retirement::await_unpins_unlocking(CacheLock& lock) noexcept {
  return await_batches_unlocking(lock, [](const Region&) { return true; });
}

void Retirement::flush_unlocking(CacheLock& lock, Range range, std::optional<uint64_t> iova_offset) noexcept {
  const auto flushed = [&](const Region& region) {
    return region.range().overlaps(range) && (!iova_offset || region.iova_offset == *iova_offset);
  };
  retire_overlapping(range, iova_offset, PINDOWN_END_FLUSHED, flushed);
  finish_unlocking(lock);
  await_batches_unlocking(lock, flushed);
}

void Retirement::disown_all() noexcept {
  retire_all();
  skip_listener();
  listeners_running_ = 0;
  for (Region& region : awaiting_barrier_) region.inherited = true;
  for (Region& region : awaiting_release_) region.inherited = true;
  for (Batch& batch : batches_) {
    for (Region& region : batch.regions) region.inherited = true;
  }
  new (&batches_) decltype(batches_);  // their threads did not come along
  waiters_.forget_waiters();
}

RegionList Retirement::unpin_all_unlocking(CacheLock& lock) noexcept {
  await_unlocking(lock, [&] { return listeners_running_ != 0; });  // for another cache that needs room
  skip_listener();
  retire_all();
  // The module's watches would otherwise last while a forked child has the device open.
  for (Region& region : awaiting_barrier_) {
    unwatch(region);
    lookup_.tally().end(region, lookup_.references().usage(region).hits);
  }
  Batch all;
  all.regions.splice(all.regions.end(), awaiting_barrier_);
  all.regions.splice(all.regions.end(), awaiting_release_);
  if (!all.regions.empty()) call_backend_unlocking(lock, all);
  waiters_.notify_unlocking(lock);
  return std::move(all.regions);
}

}  // namespace pindown::detail
