#include "rcache/domains.hpp"

#include "base/error.hpp"

namespace pindown::detail {

bool Domains::find(const Region& region, size_t domain, pindown_key& key) noexcept {
  if (domain == 0)
    return key = {region.entry->handle(), region.entry->keys().lkey, region.entry->keys().rkey}, true;
  const RegionExtras* extras = region.extras.load(std::memory_order_acquire);
  if (extras == nullptr || domain > extras->domain_keys.size()) return false;
  const DomainKey& known = extras->domain_keys[domain - 1];
  if (known.backend.load(std::memory_order_acquire) == nullptr) return false;
  return key = {known.handle, known.keys.lkey, known.keys.rkey}, true;
}

void Domains::register_unlocking(CacheLock& lock, Region& region, size_t domain) {
  const auto refuse = [&](int error, const auto&... cause) {
    if (error != EINVAL && error != ESTALE) ++stats_.failures;
    lock.unlock();
    fail(error, "cannot register ", region.spec().bytes.size(), " bytes in domain ", domain, ": ", cause...);
  };
  if (domain >= backends_.size()) refuse(EINVAL, "the cache has only ", backends_.size());
  // Nothing watches it any more, so its other keys may lead to other pages.
  if (region.inherited || region.end_cause == PINDOWN_END_CHANGED ||
      (region.has(Region::kWasKept) && region.end_cause != 0))
    refuse(ESTALE, "the region has ended, and its memory may have changed");
  RegionExtras* extras = pool_.extras_of(region);
  if (extras == nullptr) refuse(ENOMEM, "the cache has no memory for its own record");
  const Backend& backend = backends_[domain];
  const bool charged = region.device() == nullptr && !backend.pins_on_demand(region.access);
  const Amount size{charged ? region.range().size() : 0, 0};
  if (evictor_.make_room_unlocking(lock, size) == Evictor::Room::over_hard_limit)
    refuse(ENOMEM, "held regions fill PINDOWN_MAX_BYTES");

  budget_.charge(size);
  DomainKey made{};
  const Backend::Failure failure = pin_unlocking(lock, backend, region, made);
  DomainKey& known = extras->domain_keys[domain - 1];
  if (failure.error == 0 && known.backend == nullptr) {
    known.handle = made.handle;
    known.keys = made.keys;
    known.backend.store(&backend, std::memory_order_release);
    if (charged) policy_.charge_again(region);
    ++stats_.pins;
    stats_.bytes_registered += region.range().size();
    stats_.peak_bytes = std::max(stats_.peak_bytes, budget_.used().bytes);
    return;
  }
  budget_.refund(size);
  if (failure.error == 0) {  // another thread was first
    const Unlocked unlocked(lock);
    return backend.unpin(region, made.handle);
  }
  // The region may be wider than what its holder needs, so the next acquire should start afresh.
  if (!out_of_room(failure.error)) retirement_.retire_one(region, PINDOWN_END_FLUSHED);
  retirement_.finish_unlocking(lock);
  refuse(failure.error, errno_text(failure.error), failure.text != nullptr ? "; " : "",
         failure.text != nullptr ? failure.text : "");
}

// Each round evicts twice as much as the last.
Backend::Failure Domains::pin_unlocking(CacheLock& lock, const Backend& backend, const Region& region,
                                        DomainKey& made) noexcept {
  constexpr int kMostRounds = 16;
  Backend::Failure failure;
  bool keeps = true;
  for (int round = 0; round < kMostRounds; ++round) {
    {
      const Unlocked unlocked(lock);
      failure = backend.pin(region, made.handle, made.keys);
      keeps = failure.error != 0 || backend.why_not_keep(region, made.handle) == nullptr;
    }
    const uint64_t bytes = failure.error == ENOMEM ? region.range().size() : 0;
    if (!out_of_room(failure.error) ||
        evictor_.evict_after_refusal_unlocking(lock, {bytes << round, uint64_t{1} << round}) == Amount{})
      break;
  }
  if (!keeps) retirement_.retire_one(region, PINDOWN_END_NOT_KEPT);
  retirement_.finish_unlocking(lock);
  return failure;
}

}  // namespace pindown::detail
