// Which idle region is evicted next.
#pragma once

#include <utility>

#include "rcache/amount.hpp"
#include "rcache/reference_counts.hpp"

namespace pindown::detail {

// A clock, in which a region earns lives by its hits and loses one each time that the hand passes. A region
// that is found held leaves the clock until its next release, so the hand never passes it twice. It needs
// the cache's lock.
class EvictionPolicy {
 public:
  // `budget_bytes` decides which regions count as small.
  EvictionPolicy(ReferenceCounts& references, uint64_t budget_bytes);

  // The region has just been published, and the caller of its miss holds it.
  void add(Region& region) noexcept;
  void remove(Region& region) noexcept;
  // The region, cached or not, has been pinned in one more domain.
  void charge_again(Region& region) noexcept;
  // A hit under the lock, which no thread's counter shows.
  static void note_locked_hit(Region& region) noexcept { --region.hits_seen; }

  [[nodiscard]] static bool known_held(const Region& region) noexcept { return region.list != kClock; }
  // Keeps a region that is known to be held off the clock until note_release, whatever confirm_held finds.
  void keep_off_clock(Region& region) noexcept { move(region, kHeld); }
  // Puts a region that was known to be held back on the clock.
  void note_release(Region& region) noexcept;
  // What is on the clock. It includes regions that hits have taken since the hand last passed them.
  [[nodiscard]] Amount idle() const noexcept { return {clock_bytes_, lists_[kClock].size()}; }
  [[nodiscard]] size_t size() const noexcept;

  // Takes idle regions off the clock, into `chosen`, until `enough(their amount)`. Returns whether it got
  // there. The caller then retires them, or gives them all to put_back.
  template <typename Enough>
  bool choose(RegionList& chosen, Enough enough) noexcept;
  void put_back(RegionList& chosen) noexcept;
  // Returns to the clock any region whose release crossed with its leaving. Afterwards, every region that is
  // off the clock is held.
  void confirm_held() noexcept;

 private:
  // A region that the hand found held is unconfirmed until a barrier has shown that its holder will see
  // the request to report the release.
  enum List : uint8_t { kClock, kHeld, kUnconfirmed };
  struct Hand {
    size_t patience;  // passes left, since hits could otherwise renew lives for ever
    size_t held_in_a_row = 0;
  };

  Region* step(Hand& hand) noexcept;
  void pass_over(Region& region, Hand& hand) noexcept {
    hand.held_in_a_row = 0;
    move(region, kClock);
  }
  void move(Region& region, List to) noexcept;
  [[nodiscard]] uint32_t lives_for_a_use(const Region& region) const noexcept;

  static constexpr uint32_t kMostLives = 8;

  ReferenceCounts& references_;
  const uint64_t small_bytes_;
  std::array<RegionList, 3> lists_;  // the hand is at the start of the clock
  uint64_t clock_bytes_ = 0;
};

template <typename Enough>
bool EvictionPolicy::choose(RegionList& chosen, Enough enough) noexcept {
  Hand hand{idle().regions * (kMostLives + 1)};
  bool confirmed = false;
  bool uncharged_seen = false;
  for (Amount amount; !enough(amount);) {
    // Evicting a region that is not charged for its bytes does not help while bytes are short.
    const bool lacks_bytes = uncharged_seen && !enough({amount.bytes, amount.regions + size()});
    if (lists_[kClock].empty() || (lacks_bytes && clock_bytes_ == 0)) {
      if (std::exchange(confirmed, true)) return false;
      confirm_held();
    } else if (Region* victim = step(hand)) {
      if (victim->charged_pins == 0 && (!std::exchange(uncharged_seen, true) || lacks_bytes)) {
        pass_over(*victim, hand);
        continue;
      }
      remove(*victim);
      chosen.push_back(*victim);
      amount += victim->charge();
    }
  }
  return true;
}

}  // namespace pindown::detail
