// When each region that was lately evicted had been in use. It forgets at random, and never has to be swept.
#pragma once

#include <bit>
#include <optional>

#include "base/page_vector.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

class EvictedRegions {
 public:
  // It has places for a few times as many as are cached.
  void add(const Region& region, size_t cached) noexcept {
    constexpr size_t kLeast = 512;
    const size_t wanted = std::max(4 * cached, kLeast);
    if (places_.size() < wanted) {
      places_.clear();
      if (!places_.resize(std::bit_ceil(wanted))) return;
    }
    place_of(region) = {tag_of(region), region.seen_at};
  }

  // The `seen_at` of an evicted region that began where this one does.
  [[nodiscard]] std::optional<uint32_t> find(const Region& region) const noexcept {
    if (places_.size() == 0 || place_of(region).tag != tag_of(region)) return std::nullopt;
    return place_of(region).seen_at;
  }

 private:
  struct Place {
    uint32_t tag;
    uint32_t seen_at;
  };

  static uint64_t hash_of(const Region& region) noexcept {
    return spread((region.begin + spread(region.iova_offset)) / page_size());
  }
  static uint32_t tag_of(const Region& region) noexcept { return static_cast<uint32_t>(hash_of(region)) | 1; }
  [[nodiscard]] Place& place_of(const Region& region) const noexcept {
    return places_[hash_of(region) >> (64 - std::countr_zero(places_.size()))];
  }

  PageVector<Place> places_;
};

}  // namespace pindown::detail
