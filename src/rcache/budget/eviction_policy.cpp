#include "rcache/budget/eviction_policy.hpp"

namespace pindown::detail {

void EvictionPolicy::enter(Region& region, List list, bool at_the_hand) noexcept {
  region.list = list;
  lists_[list].insert(at_the_hand ? lists_[list].begin() : lists_[list].end(), region);
  ++size_;
  if (!region.is_hot) ++cold_;
  if (!known_held(region)) idle_bytes_ += region.charge().bytes;
}

void EvictionPolicy::remove(Region& region) noexcept {
  lists_[region.list].erase(RegionList::s_iterator_to(region));
  --size_;
  if (!region.is_hot) --cold_;
  if (!known_held(region)) idle_bytes_ -= region.charge().bytes;
}

void EvictionPolicy::move(Region& region, List to) noexcept {
  assert(region.state == Region::State::cached);
  remove(region);
  enter(region, to);
  region.entry->report_releases(known_held(region));
}

void EvictionPolicy::set_hot(Region& region) noexcept {
  if (!std::exchange(region.is_hot, true)) --cold_;
}

// Until the first eviction every region is hot, so that a loop which does not fit hits from its second turn.
void EvictionPolicy::add(Region& region) noexcept {
  assert(region.state == Region::State::cached && region.entry->reports_releases());
  const std::optional<uint32_t> last_used = evicted_.find(region);
  region.is_hot = !has_evicted_ || (last_used && earns_its_heat(*last_used));
  region.was_hit = false;
  region.seen_at = ++now_;
  region.hits_seen = references_.usage(region).hits;
  enter(region, kHeld);
}

size_t EvictionPolicy::cold_target() const noexcept { return size_ / 16 + 1 + extra_cold_; }

// An evicted region that is back takes the place of a hot one that has had no hit since before its own last
// use. Evicting by age alone would then have done better, so the cold clock grows. In a loop every hot region
// has had one, and it shrinks.
bool EvictionPolicy::earns_its_heat(uint32_t last_used) noexcept {
  constexpr int kMostSteps = 16;
  RegionList& hot = lists_[kHot];
  for (int steps = 0; steps < kMostSteps && !hot.empty(); ++steps) {
    Region& oldest = hot.front();
    const ReferenceCounts::Usage usage = references_.usage(oldest);
    if (std::exchange(oldest.hits_seen, usage.hits) == usage.hits && usage.references == 0) {
      if (static_cast<int32_t>(last_used - oldest.seen_at) <= 0) break;
      extra_cold_ = std::min(extra_cold_ + 2, size_);
      return true;
    }
    oldest.seen_at = now_;
    hot.splice(hot.end(), hot, hot.begin());
  }
  extra_cold_ -= std::min<size_t>(extra_cold_, 1);
  return cold_ >= cold_target();
}

void EvictionPolicy::charge_again(Region& region) noexcept {
  ++region.charged_pins;
  if (region.state != Region::State::cached || known_held(region)) return;
  idle_bytes_ += region.range().size();
  move(region, clock_of(region));
}

void EvictionPolicy::put_back(RegionList& chosen) noexcept {
  while (!chosen.empty()) {
    Region& region = chosen.back();
    chosen.pop_back();
    enter(region, clock_of(region), true);
  }
}

void EvictionPolicy::confirm_held() noexcept {
  RegionList& unconfirmed = lists_[kUnconfirmed];
  if (unconfirmed.empty()) return;
  references_.barrier();
  while (!unconfirmed.empty()) {
    Region& region = unconfirmed.front();
    move(region, references_.held(region) ? kHeld : clock_of(region));
  }
}

// Null if no idle region would help.
RegionList* EvictionPolicy::next_clock(bool lacks_bytes) noexcept {
  const bool from_cold = !lists_[kCold].empty() && (lists_[kHot].empty() || cold_ >= cold_target());
  RegionList* clock = &lists_[from_cold ? kCold : kHot];
  if (RegionList& uncharged = lists_[kUncharged];
      !lacks_bytes && !uncharged.empty() &&
      (clock->empty() || static_cast<int32_t>(clock->front().seen_at - uncharged.front().seen_at) > 0))
    clock = &uncharged;
  return clock->empty() ? nullptr : clock;
}

// Looks at the region under the hand, and returns it if it should go.
Region* EvictionPolicy::step(RegionList& clock, Search& search) noexcept {
  constexpr size_t kMostHeldInARow = 32;  // after these, it takes the latest that is idle
  if (search.held_in_a_row >= kMostHeldInARow && !references_.held(clock.back())) return &clock.back();

  Region& region = clock.front();
  const ReferenceCounts::Usage usage = references_.usage(region);
  if (usage.references != 0) {
    ++search.held_in_a_row;
    move(region, kUnconfirmed);
    return nullptr;
  }
  search.held_in_a_row = 0;
  if (std::exchange(region.hits_seen, usage.hits) == usage.hits || search.patience == 0) return &region;
  --search.patience;
  // Hits that come right after the miss, as when a buffer goes to two peers, show nothing. So it takes two
  // turns.
  if (std::exchange(region.was_hit, true)) set_hot(region);
  if (region.is_hot) region.seen_at = now_;
  move(region, clock_of(region));
  return nullptr;
}

}  // namespace pindown::detail
