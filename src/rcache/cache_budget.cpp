#include "rcache/cache_budget.hpp"

#include "base/range.hpp"
#include "config/system_limits.hpp"

namespace pindown::detail {
namespace {

using Kind = Limit::Kind;

// Idle regions keep this fraction of a soft limit.
constexpr uint64_t kReserveDivisor = 8;

// Half of the memory, shared among the ranks, as pinned pages cannot be reclaimed. A quarter of the pin limit
// stays free for queues and for what is registered elsewhere.
ProcessBudget::Terms automatic_terms(uint64_t ranks, uint64_t backend_flags) {
  const uint64_t memory = std::min(physical_memory(), cgroup_memory_limit()) / 2 / ranks;
  const uint64_t pins = pin_limit() / 4 * 3;
  ProcessBudget::Terms terms;
  terms.limits[ProcessBudget::kProcess] = std::max<uint64_t>(std::min(memory, pins), 1);
  if ((backend_flags & PINDOWN_BACKEND_CHARGES_USER) != 0 && pins / ranks < std::min(memory, pins))
    terms.limits[ProcessBudget::kUser] = std::max<uint64_t>(pins / ranks, 1);
  terms.pooled = (backend_flags & PINDOWN_BACKEND_UNPINS_ANYWHERE) != 0;
  return terms;
}

}  // namespace

CacheBudget::CacheBudget(const pindown_options& settings, const pindown_backend& backend)
    : bytes_{(settings.flags & PINDOWN_SOFT_BUDGET) != 0 ? Kind::soft : Kind::hard, settings.max_bytes},
      regions_{bytes_.kind, settings.max_regions} {
  if (settings.max_bytes == PINDOWN_AUTO) {
    terms_ = automatic_terms(settings.local_ranks, backend.flags);
    const auto [process, user] = terms_.limits;
    bytes_ = {Kind::automatic, user != 0 ? user : process};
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

size_t CacheBudget::expected_regions() const noexcept {
  const uint64_t within_limits = std::min(regions_.most, bytes_.most / page_size());
  return std::min(within_limits + within_limits / kReserveDivisor, kMostRegions);
}

}  // namespace pindown::detail
