#include "rcache/budget/cache_budget.hpp"

#include "base/range.hpp"
#include "config/system_limits.hpp"

namespace pindown::detail {
namespace {

using Kind = Limit::Kind;

// Idle regions keep this fraction of a soft limit.
constexpr uint64_t kReserveDivisor = 8;

}  // namespace

CacheBudget::CacheBudget(const pindown_options& settings, const pindown_backend& backend)
    : bytes_{(settings.flags & PINDOWN_SOFT_BUDGET) != 0 ? Kind::soft : Kind::hard, settings.max_bytes},
      regions_{bytes_.kind, settings.max_regions},
      backend_flags_(backend.flags),
      pin_limit_(pin_limit()) {
  if (settings.max_bytes == PINDOWN_AUTO) {
    terms_ = automatic_.emplace(settings.local_ranks, backend.flags).terms();
    bytes_ = {Kind::automatic, terms_.lowest()};
  }
  uint64_t regions_to_spare = UINT64_MAX;
  if (settings.max_regions == PINDOWN_AUTO) {
    const uint64_t sharers = (backend.flags & PINDOWN_BACKEND_OWN_REGIONS) != 0 ? 1 : settings.local_ranks;
    const uint64_t most = backend.max_regions != 0 ? backend.max_regions / sharers : UINT64_MAX;
    regions_ = {Kind::automatic, std::max<uint64_t>(most, 1)};
    regions_to_spare = saturating_minus(backend.max_regions, regions_.most);
  }
  bytes_.reserve = bytes_.most / kReserveDivisor;
  regions_.reserve = std::min(regions_.most / kReserveDivisor, regions_to_spare);
  if (regions_.most > kMostRegions) regions_ = {Kind::automatic, kMostRegions};
  const uint64_t most_bytes = automatic_ ? automatic_->highest_terms().lowest() : bytes_.most;
  const uint64_t within_limits = std::min(regions_.most, most_bytes / page_size());
  expected_regions_ = std::min(within_limits + within_limits / kReserveDivisor, kMostRegions);
}

void CacheBudget::join(ProcessBudget& process, ProcessBudget::Member& member) noexcept {
  member_ = &member;
  process.join(member, terms_);
  process_ = &process;
}

void CacheBudget::leave() noexcept {
  if (ProcessBudget* process = process_) process->leave(*member_, terms_);
  has_left_ = true;
}

void CacheBudget::forget_parent() noexcept {
  process_ = nullptr;
  used_ = {};
}

void CacheBudget::charge(Amount amount) noexcept {
  used_ += amount;
  if (terms_.pooled) process()->charge(terms_, amount.bytes);
}

void CacheBudget::refund(Amount amount) noexcept {
  used_ -= amount;
  if (terms_.pooled && amount.bytes != 0) process()->refund(terms_, amount.bytes);
}

ProcessBudget::Share CacheBudget::share() const noexcept {
  if (!shared() || process_ == nullptr || has_left_) return {bytes_.most, bytes_.most, bytes_.most, false};
  return process()->share(terms_, used_.bytes);
}

Limits CacheBudget::limits() const noexcept {
  if (!shared()) return {bytes_, regions_};
  const ProcessBudget::Share own = share();
  return {{Kind::automatic, own.now, own.equal_part / kReserveDivisor}, regions_};
}

Amount CacheBudget::ceiling() const noexcept { return {share().ceiling, regions_.most}; }

uint64_t CacheBudget::wall() const noexcept {
  return std::min(bytes_.kind == Kind::hard ? bytes_.most : UINT64_MAX,
                  (backend_flags_ & PINDOWN_BACKEND_LOCKS_MEMORY) != 0 ? pin_limit_ : UINT64_MAX);
}

bool CacheBudget::counts_huge_pages() const noexcept {
  return shared() && (backend_flags_ & PINDOWN_BACKEND_CHARGES_USER) != 0 && pin_limit_ != UINT64_MAX;
}

bool CacheBudget::look_unlocking(CacheLock& lock, AutomaticLimit::Look look) noexcept try {
  if (look == AutomaticLimit::Look::none) return false;
  const AutomaticLimit::Facts facts = [&] {
    const Unlocked unlocked(lock);
    return AutomaticLimit::read(look);
  }();
  pin_limit_ = facts.pins;
  automatic_->adopt(facts, used_.bytes);
  terms_.limits = automatic_->terms().limits;
  return std::exchange(bytes_.most, terms_.lowest()) > terms_.lowest();
} catch (const std::exception&) {
  return false;  // the next look may have memory
}

bool CacheBudget::look_at_a_miss_unlocking(CacheLock& lock, uint64_t bytes, bool is_full) noexcept {
  return automatic_ && look_unlocking(lock, automatic_->due_at_a_miss(bytes, is_full));
}

bool CacheBudget::look_at_rest_unlocking(CacheLock& lock) noexcept {
  return automatic_ && look_unlocking(lock, automatic_->due_at_rest());
}

}  // namespace pindown::detail
