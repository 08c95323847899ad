// Which idle regions go, when a budget or a backend needs room.
#include "rcache/cache.hpp"

namespace pindown::detail {

bool Cache::fits(size_t bytes) const noexcept {
  return stats_.regions < budget_.regions.most && stats_.bytes <= budget_.bytes.most &&
         bytes <= budget_.bytes.most - stats_.bytes;
}

bool Cache::make_room(Lock& lock, size_t bytes) {
  const auto over = [](uint64_t used, uint64_t most) { return used > most ? used - most : 0; };
  const bool hopeless = bytes > budget_.bytes.most;  // then only a hard limit on regions needs room
  if (hopeless && (budget_.bytes.hard || !budget_.regions.hard)) return false;
  while (hopeless ? stats_.regions >= budget_.regions.most : !fits(bytes)) {
    const uint64_t extra_bytes = hopeless ? 0 : over(stats_.bytes, budget_.bytes.most - bytes);
    const uint64_t extra_regions = over(stats_.regions + 1, budget_.regions.most);
    // A soft limit may be full of held regions at every miss, and must not cost a look at them all.
    const bool hard = (extra_bytes > 0 && budget_.bytes.hard) || (extra_regions > 0 && budget_.regions.hard);
    if (evict(extra_bytes, extra_regions, hard ? SIZE_MAX : 256)) {
      reap(lock);
    } else if (unpinning_ > 0 && hard) {
      nap(lock);  // another thread is about to make room
    } else {
      return false;
    }
  }
  return !hopeless;
}

// Evicting a region that is small beside the budget frees little, so a stream of large ones should not.
uint32_t Cache::lives_for_a_use(const Region& region) const noexcept {
  constexpr uint64_t kSmallShare = 64;
  return region.range().size() <= budget_.bytes.most / kSmallShare ? 5 : 1;
}

// A clock whose regions earn lives by their hits. After `most_held` held ones in a row the hand stops, and
// takes the last idle one that it passed. Returns whether it ended any.
bool Cache::evict(uint64_t bytes, uint64_t regions, size_t most_held) noexcept {
  constexpr uint32_t kMostLives = 8;
  uint64_t freed_bytes = 0;
  uint64_t freed_regions = 0;
  const auto take = [&](Region& region) {
    freed_bytes += region.range().size();
    ++freed_regions;
    end(region);
  };
  size_t patience = clock_.size() * (kMostLives + 1);  // hits could otherwise renew lives for ever
  Region* spared = nullptr;
  for (size_t held_in_a_row = 0; freed_bytes < bytes || freed_regions < regions;) {
    if (held_in_a_row >= std::min(clock_.size(), most_held)) {
      if (spared != nullptr && spared->state == State::live) take(*spared);
      break;
    }
    Region& region = clock_.front();
    const Holds::Usage usage = holds_.usage(region);
    held_in_a_row = usage.holds != 0 ? held_in_a_row + 1 : 0;
    if (usage.holds == 0) {
      const uint32_t hits = std::min(usage.hits - std::exchange(region.hits_seen, usage.hits), kMostLives);
      const uint32_t lives = std::min(region.lives + hits * lives_for_a_use(region), kMostLives);
      if (lives == 0 || patience == 0) {
        take(region);
        continue;
      }
      region.lives = static_cast<uint8_t>(lives - 1);
      spared = &region;
      --patience;
    }
    clock_.splice(clock_.end(), clock_, clock_.begin());
  }
  stats_.evictions += freed_regions;
  return freed_regions > 0;
}

bool Cache::evict_one() {
  Lock lock = enter();
  const bool evicted = evict(0, 1);
  reap(lock);
  return evicted;
}

}  // namespace pindown::detail
