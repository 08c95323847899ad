// Which idle region is evicted next.
#pragma once

#include <utility>

#include "rcache/budget/amount.hpp"
#include "rcache/budget/evicted_regions.hpp"
#include "rcache/lookup/reference_counts.hpp"

namespace pindown::detail {

// CLOCK-Pro (Jiang, Chen and Zhang, 2005), with one clock for hot regions and one for cold. A region that is
// found held leaves its clock until its next release, so no hand passes it twice. It needs the cache's lock.
//
// A new region is cold, and cold ones go first, oldest first. A region becomes hot if two turns of the hand
// find hits, or if it comes back after an eviction while some hot region has had no hit for longer. So a loop
// that does not fit keeps most of what does, and a scan displaces nothing.
class EvictionPolicy {
 public:
  explicit EvictionPolicy(ReferenceCounts& references) : references_(references) {}

  // The region has just been published, and the caller of its miss holds it.
  void add(Region& region) noexcept;
  void remove(Region& region) noexcept;
  // The region, cached or not, has been pinned in one more domain.
  void charge_again(Region& region) noexcept;
  // Time is counted in regions added, and wraps.
  [[nodiscard]] uint32_t now() const noexcept { return now_; }

  [[nodiscard]] static bool known_held(const Region& region) noexcept { return region.list >= kHeld; }
  // Keeps a region that is known to be held off the clocks until note_release, whatever confirm_held finds.
  void keep_off_clock(Region& region) noexcept { move(region, kHeld); }
  // Puts a region that was known to be held back on its clock.
  void note_release(Region& region) noexcept { move(region, clock_of(region)); }
  // What is on the clocks. It includes regions that hits have taken since a hand last passed them.
  [[nodiscard]] Amount idle() const noexcept {
    return {idle_bytes_, lists_[kCold].size() + lists_[kHot].size() + lists_[kUncharged].size()};
  }
  [[nodiscard]] size_t size() const noexcept { return size_; }

  // Takes idle regions off the clocks, into `chosen`, until `enough(their amount)`. Returns whether it got
  // there. The caller then evicts them, or gives them all to put_back.
  template <typename Enough>
  bool choose(RegionList& chosen, Enough enough) noexcept;
  void put_back(RegionList& chosen) noexcept;
  // Returns to the clocks any region whose release crossed with its leaving. Afterwards, every region that is
  // off them is held.
  void confirm_held() noexcept;

 private:
  // A region that a hand found held is unconfirmed until a barrier has shown that its holder will see the
  // request to report the release.
  // Those that are not charged for their bytes have a clock of their own, as they free none.
  enum List : uint8_t { kCold, kHot, kUncharged, kHeld, kUnconfirmed };
  // Bounds on the regions that one eviction looks at, so that no miss has to pass them all.
  struct Search {
    size_t patience = 256;
    size_t held_in_a_row = 0;
  };

  static List clock_of(const Region& region) noexcept {
    return region.charged_pins == 0 ? kUncharged : region.is_hot ? kHot : kCold;
  }
  [[nodiscard]] size_t cold_target() const noexcept;
  bool earns_its_heat(uint32_t last_used) noexcept;
  RegionList* next_clock(bool lacks_bytes) noexcept;
  Region* step(RegionList& clock, Search& search) noexcept;
  void set_hot(Region& region) noexcept;
  void enter(Region& region, List list, bool at_the_hand = false) noexcept;
  void move(Region& region, List to) noexcept;

  ReferenceCounts& references_;
  std::array<RegionList, 5> lists_;  // each hand is at the start of its clock
  size_t size_ = 0;
  size_t cold_ = 0;  // the held ones too
  size_t extra_cold_ = 0;
  uint64_t idle_bytes_ = 0;
  uint32_t now_ = 0;
  bool has_evicted_ = false;
  EvictedRegions evicted_;
};

template <typename Enough>
bool EvictionPolicy::choose(RegionList& chosen, Enough enough) noexcept {
  Search search;
  bool confirmed = false;
  Amount amount;
  while (!enough(amount)) {
    const bool lacks_bytes = !lists_[kUncharged].empty() && !enough({amount.bytes, amount.regions + size()});
    if (RegionList* clock = next_clock(lacks_bytes); clock == nullptr) {
      if (std::exchange(confirmed, true)) return false;
      confirm_held();
    } else if (Region* victim = step(*clock, search)) {
      has_evicted_ = true;
      evicted_.add(*victim, size_);
      remove(*victim);
      chosen.push_back(*victim);
      amount += victim->charge();
    }
  }
  // A large region may have made the smaller ones before it needless.
  RegionList spared;
  for (auto next = chosen.begin(); chosen.size() > 1 && next != chosen.end();) {
    const auto region = next++;
    if (!enough(amount - region->charge())) continue;
    amount -= region->charge();
    spared.splice(spared.end(), chosen, region);
  }
  put_back(spared);
  return true;
}

}  // namespace pindown::detail
