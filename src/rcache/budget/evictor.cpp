#include "rcache/budget/evictor.hpp"

namespace pindown::detail {

using Cause = Demand::Cause;

// Delayed unpins count only against a hard limit. Evicting for a soft one would just add to them.
Amount Evictor::used_with(uint64_t delayed) const noexcept {
  return budget_.used() +
         Amount{delayed != 0 && budget_.limits().bytes.kind == Limit::Kind::hard ? delayed : 0, 0};
}

bool Evictor::fits(Amount size) const noexcept {
  return budget_.limits().allow(used() + size, policy_.idle(), size);
}

void Evictor::evict(RegionList& chosen) noexcept {
  stats_.evictions += chosen.size();
  retirement_.retire(chosen, PINDOWN_END_EVICTED);
}

void Evictor::evict_up_to(Amount wanted) noexcept {
  RegionList chosen;
  policy_.choose(chosen, [&](Amount amount) { return amount.covers(wanted); });
  evict(chosen);
}

// All or nothing. `charged` says whether the budget counts the region of this size already.
bool Evictor::evict_until_allowed(Amount size, bool charged) noexcept {
  const Limits limits = budget_.limits();
  const Amount total = charged ? budget_.used() : used_with(delayed_.known()) + size;
  const auto possible = [&] { return limits.allow(total - policy_.idle(), {}, size); };
  if (!possible()) policy_.confirm_held();
  RegionList chosen;
  const bool allowed = possible() && policy_.choose(chosen, [&](Amount amount) {
    return limits.allow(total - amount, policy_.idle(), size);
  });
  allowed ? evict(chosen) : policy_.put_back(chosen);
  return allowed;
}

// All or nothing.
bool Evictor::evict_until_within_hard_limits(Amount size) noexcept {
  const Limits limits = budget_.limits();
  const Amount total = used_with(delayed_.known()) + size;
  const auto possible = [&] { return !limits.forbid(total - policy_.idle()); };
  if (!possible()) policy_.confirm_held();
  RegionList chosen;
  const bool within =
      possible() && policy_.choose(chosen, [&](Amount amount) { return !limits.forbid(total - amount); });
  within ? evict(chosen) : policy_.put_back(chosen);
  return within;
}

Evictor::Room Evictor::make_room_unlocking(CacheLock& lock, Amount size) noexcept {
  const Limits limits = budget_.limits();
  // The reserve is not used before the other caches have been asked.
  if (used().bytes + size.bytes <= limits.bytes.most && limits.allow(used() + size, policy_.idle(), size))
    return Room::enough;
  if (limits.forbid(size) || !await_delayed_unpins_unlocking(lock, size)) return Room::over_hard_limit;
  // No other cache should give up a region for a request that this one's limit on regions then refuses.
  if (budget_.terms().pooled && !meet_hard_limits_unlocking(lock, size)) return Room::over_hard_limit;
  const bool allowed = budget_.ceiling().covers(size) && meet_all_limits_unlocking(lock, size);
  if (!meet_hard_limits_unlocking(lock, size)) return Room::over_hard_limit;
  return allowed || fits(size) ? Room::enough : Room::over_soft_limit;
}

Demand Evictor::budget_demand(Amount size, bool urgent) const noexcept {
  const ProcessBudget::Share share = budget_.share();
  const uint64_t own_idle = urgent ? policy_.idle().bytes : 0;
  const uint64_t missing = saturating_minus(budget_.used().bytes + size.bytes - own_idle, share.now);
  return {Cause::over_budget, {missing, 0}, urgent, share.user_account_binds};
}

// In a pool, room comes first from caches that have more than their part or are not being used, then from
// this one, and last from the rest. A cache that has its part already asks only one other, to keep a miss
// cheap.
bool Evictor::meet_all_limits_unlocking(CacheLock& lock, Amount size) noexcept {
  const bool pooled = budget_.terms().pooled;
  if (pooled) {
    const bool has_its_part = budget_.used().bytes + size.bytes > budget_.share().equal_part;
    ask_others_unlocking(lock, budget_demand(size, false), has_its_part ? 1 : SIZE_MAX);
  }
  bool allowed = evict_until_allowed(size, false);
  if (!allowed && pooled) {
    ask_others_unlocking(lock, budget_demand(size, true));
    allowed = evict_until_allowed(size, false);
  }
  if (allowed && delayed_.slow()) evict_up_to({budget_.limits().bytes.most / 2, 0});
  retirement_.finish_unlocking(lock);
  return allowed;
}

// It goes round again only if another thread has taken the room, or has just made some.
bool Evictor::meet_hard_limits_unlocking(CacheLock& lock, Amount size) noexcept {
  while (budget_.limits().forbid(used() + size)) {
    if (!await_delayed_unpins_unlocking(lock, size)) return false;
    if (evict_until_within_hard_limits(size)) {
      retirement_.finish_unlocking(lock);
    } else if (!retirement_.await_unpins_unlocking(lock)) {
      return false;
    }
  }
  return true;
}

// False if the kernel holds on to so much that a hard limit has no room, and evicting more would not help.
bool Evictor::await_delayed_unpins_unlocking(CacheLock& lock, Amount size) noexcept {
  const auto in_the_way = [&](uint64_t delayed) {
    return delayed != 0 && budget_.limits().bytes.forbids(budget_.used().bytes + delayed + size.bytes);
  };
  if (!in_the_way(delayed_.at_most())) return true;
  delayed_.ask_unlocking(lock, true);
  return !in_the_way(delayed_.known()) || !delayed_.stuck();
}

Amount Evictor::ask_others_unlocking(CacheLock& lock, const Demand& demand, size_t most_caches) noexcept {
  ProcessBudget& process = *budget_.process();
  if (demand.amount == Amount{} || !process.has_others()) return {};
  const Unlocked unlocked(lock);
  return process.ask_others(*this, demand, most_caches);
}

Amount Evictor::evict_after_refusal_unlocking(CacheLock& lock, Amount wanted) noexcept {
  const Amount before = retirement_.unpinned();
  Amount by_others;
  const auto missing = [&] { return wanted - by_others - (retirement_.unpinned() - before); };
  const Backend* out_of_regions = wanted.bytes == 0 ? &backend_ : nullptr;
  const auto ask = [&](bool urgent) {
    by_others +=
        ask_others_unlocking(lock, {Cause::backend_refused, missing(), urgent, false, out_of_regions});
  };
  retirement_.invalidate_changed();
  retirement_.finish_unlocking(lock);
  ask(false);
  evict_up_to(missing());
  retirement_.finish_unlocking(lock);
  if (missing() != Amount{}) retirement_.await_unpins_unlocking(lock);
  ask(true);
  return by_others + (retirement_.unpinned() - before);
}

bool Evictor::could_free(uint64_t bytes) noexcept {
  policy_.confirm_held();
  if (bytes > policy_.idle().bytes) return false;
  RegionList chosen;
  const bool could = policy_.choose(chosen, [&](Amount amount) { return amount.bytes >= bytes; });
  policy_.put_back(chosen);
  return could;
}

bool Evictor::evict_one_unlocking(CacheLock& lock) noexcept {
  const uint64_t before = stats_.evictions;
  evict_up_to({0, 1});
  const bool evicted = stats_.evictions != before;
  retirement_.finish_unlocking(lock);
  return evicted;
}

// Within the budget it does not matter whether the region is still held: the hand will find that out.
void Evictor::after_release_unlocking(CacheLock& lock, Region& region) noexcept {
  if (region.state == Region::State::retired) return retirement_.unpin_if_idle_unlocking(lock, region);
  if (region.state != Region::State::cached || !EvictionPolicy::known_held(region)) return;
  const Amount size = region.charge();
  if (!region.over_budget && budget_.limits().allow(budget_.used(), policy_.idle(), size))
    return policy_.note_release(region);
  if (lookup_.references().held(region)) return;

  policy_.keep_off_clock(region);  // or it could be evicted to make room for itself
  if (!region.over_budget && evict_until_allowed(size, true)) {
    policy_.note_release(region);
  } else {
    if (!region.over_budget) ++stats_.evictions;  // the other kind was counted as uncached
    retirement_.retire_one(region, region.over_budget ? PINDOWN_END_NOT_KEPT : PINDOWN_END_EVICTED);
  }
  retirement_.finish_unlocking(lock);
}

void Evictor::shrink_if_asked_unlocking(CacheLock& lock) noexcept {
  if (!lookup_.changes().locked_only()) return;
  lookup_.changes().set_locked_only(false);
  shrink_unlocking(lock);
}

void Evictor::shrink_unlocking(CacheLock& lock) noexcept {
  evict_until_allowed({}, true);
  retirement_.finish_unlocking(lock);
}

bool Evictor::can_help(const Demand& demand) const noexcept {
  if (!backend_.has(PINDOWN_BACKEND_UNPINS_ANYWHERE)) return false;
  if (demand.out_of_regions != nullptr) return backend_.shares_region_limit_with(*demand.out_of_regions);
  if (demand.cause == Cause::backend_refused) return true;
  return budget_.shared() && (!demand.per_user_only || backend_.has(PINDOWN_BACKEND_CHARGES_USER));
}

// A cache counts as unused once the others have asked for an equal part of the limit with no acquire between.
Amount Evictor::willing_to_give(const Demand& demand) noexcept {
  const uint64_t equal_part = budget_.share().equal_part;
  const uint64_t acquires = stats_.hits + stats_.misses + lookup_.references().hits();
  if (std::exchange(acquires_when_asked_, acquires) != acquires) bytes_asked_since_acquire_ = 0;
  const bool unused = bytes_asked_since_acquire_ >= equal_part;
  bytes_asked_since_acquire_ += demand.amount.bytes;

  if (demand.cause == Cause::backend_refused && (unused || demand.urgent)) return demand.amount;
  const uint64_t spare = unused || demand.urgent
                             ? saturating_minus(policy_.idle().bytes, budget_.limits().bytes.reserve)
                             : saturating_minus(budget_.used().bytes, equal_part);
  return {std::min(demand.amount.bytes, spare), 0};
}

Amount Evictor::give_up(const Demand& demand) noexcept {
  if (!can_help(demand)) return {};
  CacheLock lock(mutex_);
  const Amount before = retirement_.unpinned();
  retirement_.invalidate_changed();
  retirement_.finish_unlocking(lock);
  evict_up_to(willing_to_give(demand) - (retirement_.unpinned() - before));
  retirement_.finish_unlocking(lock);
  if (demand.urgent && demand.cause == Cause::backend_refused && retirement_.unpinned() == before)
    retirement_.await_unpins_unlocking(lock);
  return retirement_.unpinned() - before;
}

// If the backend may not be called from here, the cache's own next acquire takes the lock and shrinks it.
void Evictor::shrink_to_share() noexcept {
  CacheLock lock(mutex_);
  if (!budget_.shared() || budget_.limits().allow(budget_.used(), policy_.idle(), {})) return;
  lookup_.changes().set_locked_only(true);
  if (backend_.has(PINDOWN_BACKEND_UNPINS_ANYWHERE)) shrink_if_asked_unlocking(lock);
}

void Evictor::note_caller() noexcept {
  const pthread_t caller = pthread_self();
  has_several_callers_ = has_several_callers_ || (only_caller_ && pthread_equal(*only_caller_, caller) == 0);
  only_caller_ = caller;
}

// A listener expects to be called only by way of a cache.
void Evictor::yield(Range pages) noexcept {
  CacheLock lock(mutex_);
  const bool is_only_caller =
      !has_several_callers_ && only_caller_ && pthread_equal(*only_caller_, pthread_self()) != 0;
  if (retirement_.has_listener() || !(is_only_caller || backend_.has(PINDOWN_BACKEND_UNPINS_ANYWHERE)))
    return;
  const uint64_t before = stats_.evictions;
  stats_.evictions +=
      retirement_.retire_overlapping(pages, std::nullopt, PINDOWN_END_EVICTED, [&](const Region& region) {
        return region.state == Region::State::cached && region.charged_pins != 0 &&
               !lookup_.references().held(region);
      });
  retirement_.finish_unlocking(lock);
  retirement_.await_unpins_unlocking(lock);
  if (stats_.evictions != before) delayed_.ask_unlocking(lock, true);
}

uint64_t Evictor::bytes_out_of_reach() noexcept {
  const CacheLock lock(mutex_);
  return backend_.has(PINDOWN_BACKEND_UNPINS_ANYWHERE) ? 0 : policy_.idle().bytes;
}

}  // namespace pindown::detail
