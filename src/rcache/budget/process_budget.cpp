#include "rcache/budget/process_budget.hpp"

#include "base/backoff.hpp"
#include "base/per_process.hpp"

namespace pindown::detail {

ProcessBudget& ProcessBudget::get() { return per_process<ProcessBudget>(); }

void ProcessBudget::count(const Terms& terms, int change) noexcept {
  member_count_ += change;
  for (size_t account = 0; account < kAccounts; ++account) {
    if (terms.limits[account] == 0) continue;
    totals_[account].members += change;
    if (terms.pooled) totals_[account].pooled_members += change;
  }
}

void ProcessBudget::join(Member& member, const Terms& terms) noexcept {
  const std::lock_guard locked(mutex_);
  member.visitors_ = 0;  // in a forked child, the parent's did not come along
  members_.push_back(member);
  count(terms, 1);
}

void ProcessBudget::leave(Member& member, const Terms& terms) noexcept {
  std::unique_lock locked(mutex_);
  member.leaving_ = true;
  for (Backoff backoff; member.visitors_ != 0; locked.lock()) {
    locked.unlock();
    backoff.pause();
  }
  members_.erase(members_.iterator_to(member));
  count(terms, -1);
}

void ProcessBudget::charge(const Terms& terms, uint64_t bytes) noexcept {
  for (size_t account = 0; account < kAccounts; ++account) {
    if (terms.pooled && terms.limits[account] != 0)
      totals_[account].pooled_bytes.fetch_add(bytes, std::memory_order_relaxed);
  }
}

ProcessBudget::Share ProcessBudget::share(const Terms& terms, uint64_t own_bytes) const noexcept {
  Share share{UINT64_MAX, UINT64_MAX, UINT64_MAX, false};
  for (size_t account = 0; account < kAccounts; ++account) {
    const uint64_t limit = terms.limits[account];
    if (limit == 0) continue;
    const Totals& totals = totals_[account];
    const unsigned members = std::max(totals.members.load(), 1U);
    const uint64_t part = members == 1 ? limit : limit / members;  // spares most misses a division
    uint64_t ceiling = part;
    uint64_t now = part;
    if (terms.pooled) {
      ceiling = saturating_minus(limit, part * saturating_minus(members, totals.pooled_members));
      now = saturating_minus(ceiling, saturating_minus(totals.pooled_bytes, own_bytes));
    }
    share = {std::min(share.equal_part, part), std::min(share.ceiling, ceiling), std::min(share.now, now),
             account == kUser && now < share.now};
  }
  return share;
}

// Goes on while `visit` returns true. A member stays on the list while it has a visitor, so the walk keeps
// its place when it drops the lock.
template <typename Visit>
void ProcessBudget::visit_others(const Member* asker, Visit visit) noexcept {
  std::unique_lock locked(mutex_);
  if (members_.empty()) return;
  auto at = std::next(members_.begin(), static_cast<ptrdiff_t>(turn_++ % members_.size()));
  for (size_t left = members_.size(); left > 0; --left) {
    if (Member& member = *at; &member != asker && !member.leaving_) {
      ++member.visitors_;
      locked.unlock();
      const bool go_on = visit(member);
      locked.lock();
      --member.visitors_;
      if (!go_on) return;
    }
    if (++at == members_.end()) at = members_.begin();
  }
}

void ProcessBudget::ask_others_to_shrink(const Member& newcomer) noexcept {
  visit_others(&newcomer, [](Member& other) {
    other.shrink_to_share();
    return true;
  });
}

Amount ProcessBudget::ask_others(const Member& asker, Demand demand, size_t most_members) noexcept {
  const Amount wanted = demand.amount;
  Amount unpinned;
  visit_others(&asker, [&](Member& other) {
    unpinned += other.give_up(demand);
    demand.amount = wanted - unpinned;
    return !unpinned.covers(wanted) && --most_members > 0;
  });
  return unpinned;
}

void ProcessBudget::yield(Range pages) noexcept {
  visit_others(nullptr, [&](Member& member) {
    member.yield(pages);
    return true;
  });
}

uint64_t ProcessBudget::bytes_out_of_reach(const Member& asker) noexcept {
  uint64_t bytes = 0;
  visit_others(&asker, [&](Member& other) {
    bytes += other.bytes_out_of_reach();
    return true;
  });
  return bytes;
}

}  // namespace pindown::detail
