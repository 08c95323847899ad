#include "rcache/budget/automatic_limit.hpp"

#include <pindown/pindown.h>

#include "config/memory_gauge.hpp"
#include "config/system_limits.hpp"

namespace pindown::detail {

AutomaticLimit::AutomaticLimit(uint64_t ranks, uint64_t backend_flags)
    : ranks_(ranks), backend_flags_(backend_flags), facts_(read(Look::thorough)) {}

// The ranks share half of the memory, as pinned pages cannot be reclaimed. A quarter of the pin limit stays
// free for queues and for what is registered elsewhere.
ProcessBudget::Terms AutomaticLimit::terms_for(uint64_t pin_limit) const noexcept {
  const uint64_t pins = pin_limit / 4 * 3;
  const uint64_t own = std::max<uint64_t>(std::min(equal_share() + borrowed_, pins), 1);
  ProcessBudget::Terms terms;
  terms.limits[ProcessBudget::kProcess] = own;
  if ((backend_flags_ & PINDOWN_BACKEND_CHARGES_USER) != 0)
    terms.limits[ProcessBudget::kUser] = std::clamp<uint64_t>(pins / ranks_, 1, own);
  terms.pooled = (backend_flags_ & PINDOWN_BACKEND_UNPINS_ANYWHERE) != 0;
  return terms;
}

ProcessBudget::Terms AutomaticLimit::highest_terms() const noexcept { return terms_for(highest_pin_limit()); }

bool AutomaticLimit::may_read_files() noexcept {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  const auto now = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  if (now < next_look_) return false;
  next_look_ = now + std::chrono::milliseconds(100);
  bytes_since_look_ = 0;
  return true;
}

AutomaticLimit::Look AutomaticLimit::due_at_a_miss(uint64_t bytes, bool is_full) noexcept {
  const uint64_t allowed = equal_share() + borrowed_;
  bytes_since_look_ += bytes;
  if ((!is_full && bytes_since_look_ < allowed / 16) || !may_read_files()) return Look::none;
  if (is_full && ranks_ > 1 && terms().lowest() == allowed) return Look::for_more;
  return borrowed_ != 0 ? Look::at_node : Look::thorough;
}

AutomaticLimit::Look AutomaticLimit::due_at_rest() noexcept {
  return borrowed_ != 0 && may_read_files() ? Look::at_node : Look::glance;
}

// A rank borrows half of what is spare, as others may be looking too.
AutomaticLimit::Facts AutomaticLimit::read(Look look) {
  Facts facts{pin_limit()};
  if (look >= Look::thorough) facts.memory = std::min(physical_memory(), cgroup_memory_limit());
  if (look < Look::at_node) return facts;
  const auto room = static_cast<int64_t>(MemoryGauge().room_in_memory());
  const auto unpinned = static_cast<int64_t>(physical_memory() / 2 - pinned_on_node());
  const int64_t spare = room == 0 ? -static_cast<int64_t>(facts.memory) : std::min(room, unpinned);
  facts.change = spare < 0 ? spare : look == Look::for_more ? spare / 2 : 0;
  return facts;
}

void AutomaticLimit::adopt(const Facts& facts, uint64_t used) noexcept {
  facts_.pins = facts.pins;
  if (facts.memory != 0) facts_.memory = facts.memory;
  if (facts.change < 0) {
    const uint64_t in_use = std::min(borrowed_, saturating_minus(used, equal_share()));
    borrowed_ = saturating_minus(in_use, -facts.change);
  } else {
    borrowed_ += facts.change;
  }
  borrowed_ = std::min(borrowed_, facts_.memory / 2 - equal_share());
}

}  // namespace pindown::detail
