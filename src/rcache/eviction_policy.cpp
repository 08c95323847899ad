#include "rcache/eviction_policy.hpp"

namespace pindown::detail {

EvictionPolicy::EvictionPolicy(ReferenceCounts& references, uint64_t budget_bytes)
    : references_(references), small_bytes_(budget_bytes / 64) {}

// Evicting a region that is small beside the budget frees little, so a stream of large ones should not.
uint32_t EvictionPolicy::lives_for_a_use(const Region& region) const noexcept {
  return region.range().size() <= small_bytes_ ? 5 : 1;
}

void EvictionPolicy::add(Region& region) noexcept {
  assert(region.state == Region::State::cached && region.entry->reports_releases());
  region.lives = static_cast<uint8_t>(lives_for_a_use(region) - 1);
  region.hits_seen = references_.usage(region).hits;
  region.list = kHeld;
  lists_[kHeld].push_back(region);
}

void EvictionPolicy::remove(Region& region) noexcept {
  lists_[region.list].erase(RegionList::s_iterator_to(region));
  if (region.list == kClock) clock_bytes_ -= region.charge().bytes;
}

void EvictionPolicy::move(Region& region, List to) noexcept {
  assert(region.state == Region::State::cached);
  remove(region);
  region.list = to;
  region.entry->report_releases(to != kClock);
  lists_[to].push_back(region);
  if (to == kClock) clock_bytes_ += region.charge().bytes;
}

void EvictionPolicy::charge_again(Region& region) noexcept {
  ++region.charged_pins;
  if (region.state == Region::State::cached && region.list == kClock) clock_bytes_ += region.range().size();
}

void EvictionPolicy::note_release(Region& region) noexcept { move(region, kClock); }

size_t EvictionPolicy::size() const noexcept {
  return lists_[kClock].size() + lists_[kHeld].size() + lists_[kUnconfirmed].size();
}

void EvictionPolicy::put_back(RegionList& chosen) noexcept {
  for (const Region& region : chosen) clock_bytes_ += region.charge().bytes;
  lists_[kClock].splice(lists_[kClock].begin(), chosen);
}

void EvictionPolicy::confirm_held() noexcept {
  RegionList& unconfirmed = lists_[kUnconfirmed];
  if (unconfirmed.empty()) return;
  references_.barrier();
  while (!unconfirmed.empty())
    move(unconfirmed.front(), references_.held(unconfirmed.front()) ? kHeld : kClock);
}

// Looks at the region under the hand, and returns it if it should go.
Region* EvictionPolicy::step(Hand& hand) noexcept {
  // After this many held regions the hand takes the latest idle one, so that no miss has to pass them all.
  constexpr size_t kMostHeldInARow = 32;
  RegionList& clock = lists_[kClock];
  if (hand.held_in_a_row >= kMostHeldInARow && !references_.held(clock.back())) return &clock.back();

  Region& region = clock.front();
  const ReferenceCounts::Usage usage = references_.usage(region);
  if (usage.references != 0) {
    ++hand.held_in_a_row;
    move(region, kUnconfirmed);
    return nullptr;
  }
  hand.held_in_a_row = 0;
  const uint32_t hits = std::min(usage.hits - std::exchange(region.hits_seen, usage.hits), kMostLives);
  const uint32_t lives = std::min(region.lives + hits * lives_for_a_use(region), kMostLives);
  if (lives == 0 || hand.patience == 0) return &region;
  region.lives = static_cast<uint8_t>(lives - 1);
  --hand.patience;
  clock.splice(clock.end(), clock, clock.begin());
  return nullptr;
}

}  // namespace pindown::detail
