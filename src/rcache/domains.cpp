#include "rcache/domains.hpp"

#include "base/error.hpp"

namespace pindown::detail {

bool Domains::find(const Region& region, size_t domain, pindown_key& key) noexcept {
  if (domain == 0) {
    key = {region.entry->handle(), region.entry->keys().lkey, region.entry->keys().rkey};
    return true;
  }
  const RegionExtras* extras = region.extras.load(std::memory_order_acquire);
  if (extras == nullptr || domain > extras->domain_keys.size()) return false;
  const DomainKey& known = extras->domain_keys[domain - 1];
  if (known.backend.load(std::memory_order_acquire) == nullptr) return false;
  key = {known.handle, known.keys.lkey, known.keys.rkey};
  return true;
}

void Domains::register_unlocking(CacheLock& lock, Region& region, size_t domain) {
  const auto refuse = [&](int error, const auto&... cause) {
    if (error != EINVAL && error != ESTALE) ++stats_.failures;
    lock.unlock();
    fail(error, "cannot register ", region.spec().bytes.size(), " bytes in domain ", domain, ": ", cause...);
  };
  if (domain >= backends_.size()) refuse(EINVAL, "the cache has only ", backends_.size());
  if (region.inherited || region.is_revoked())
    refuse(ESTALE, "the region has ended, and its memory may have changed");
  RegionExtras* extras = pool_.extras_of(region);
  if (extras == nullptr) refuse(ENOMEM, "the cache has no memory for its own record");
  DomainKey& known = extras->domain_keys[domain - 1];
  await_unlocking(
      lock, [&] { return known.pinners != 0; }, kPatienceForAPin);
  if (known.backend != nullptr) return;

  const Backend& backend = backends_[domain];
  const bool charged = region.device() == nullptr && !backend.pins_on_demand(region.access);
  const Amount size{charged ? region.range().size() : 0, 0};
  if (budget_.limits().forbid(region.charge() + size))
    refuse(E2BIG, "with its other keys, it can never fit in PINDOWN_MAX_BYTES");
  ++known.pinners;
  if (evictor_.make_room_unlocking(lock, size) == Evictor::Room::over_hard_limit) {
    --known.pinners;
    refuse(ENOMEM, "held regions fill PINDOWN_MAX_BYTES");
  }
  budget_.charge(size);
  DomainKey made{};
  Pinner::Outcome outcome;
  bool keeps = true;
  {
    const Unlocked unlocked(lock);
    outcome = pinner_.pin({backend, region, made.handle, made.keys});
    keeps = outcome.error != 0 || backend.why_not_keep(region, made.handle) == nullptr;
  }
  --known.pinners;
  const bool is_first = outcome.error == 0 && known.backend == nullptr;
  if (is_first) {
    known.handle = made.handle;
    known.keys = made.keys;
    known.backend.store(&backend, std::memory_order_release);
    if (charged) policy_.charge_again(region);
    ++stats_.pins;
    stats_.bytes_registered += region.range().size();
    stats_.peak_bytes = std::max(stats_.peak_bytes, budget_.used().bytes);
  } else {
    budget_.refund(size);
  }
  if (!keeps) retirement_.retire_one(region, PINDOWN_END_NOT_KEPT);
  // The region may be wider than what its holder needs, so the next acquire should start afresh.
  if (outcome.error != 0 && !out_of_room(outcome.error)) retirement_.retire_one(region, PINDOWN_END_FLUSHED);
  retirement_.finish_unlocking(lock);
  if (is_first) return;
  if (outcome.error != 0) ++stats_.failures;
  const Unlocked unlocked(lock);
  if (outcome.error == 0) return backend.unpin(region, made.handle);
  fail(outcome.error, "cannot register ", region.spec().bytes.size(), " bytes in domain ", domain, ": ",
       pinner_.describe(outcome));
}

}  // namespace pindown::detail
