// What a cache's hits were worth, worked out afterwards from each region's count, so that a hit pays nothing.
#pragma once

#include "rcache/lookup/reference_counts.hpp"
#include "rcache/lookup/region_index.hpp"
#include "rcache/observed.hpp"

namespace pindown::detail {

// It needs the cache's lock.
class HitTally {
 public:
  explicit HitTally(const ReferenceCounts& references) : references_(references) {}

  // The region has just been published, for a request of this length.
  void begin(Region& region, size_t length, bool saves_stale_hits) noexcept {
    if (process_observer.load(std::memory_order_relaxed) == nullptr) return;
    region.request_pages = std::clamp<size_t>(length / page_size(), 1, UINT32_MAX);
    region.saves_stale_hits = saves_stale_hits;
    region.hits_tallied = references_.usage(region).hits;
  }
  // The region has been retired, with this count of hits.
  void end(Region& region, uint32_t hits) noexcept {
    add(region, hits);
    region.request_pages = 0;
  }

  // Takes in the hits of the next few cached regions.
  void sweep(const RegionIndex& index) noexcept {
    size_t left = 4096;
    const Region* last = index.find_overlap({next_, UINTPTR_MAX}, std::nullopt, [&](Region& region) {
      add(region, references_.usage(region).hits);
      return --left == 0;
    });
    next_ = last != nullptr ? uintptr_t{last->end} : 0;
  }

  // For all of the cache's hits, by the mean of those that have been taken in.
  [[nodiscard]] uint64_t bytes_of(uint64_t hits) const noexcept {
    const double bytes = hits_ != 0 ? pages_ / static_cast<double>(hits_) * static_cast<double>(hits) *
                                          static_cast<double>(page_size())
                                    : 0;
    return static_cast<uint64_t>(std::min(bytes, 0x1p62));
  }
  [[nodiscard]] uint64_t stale_hits() const noexcept { return stale_hits_; }
  // In a forked child.
  void forget() noexcept {
    hits_ = stale_hits_ = 0;
    pages_ = 0;
  }

 private:
  // A hit that fails takes its count back, so a count can fall a little.
  void add(Region& region, uint32_t hits) noexcept {
    const auto more = static_cast<int32_t>(hits - region.hits_tallied);
    if (region.request_pages == 0 || region.inherited) return;
    region.hits_tallied = hits;
    hits_ += std::max(more, 0);
    pages_ += static_cast<double>(std::max(more, 0)) * region.request_pages;
    if (region.saves_stale_hits) stale_hits_ += std::max(more, 0);
  }

  const ReferenceCounts& references_;
  uintptr_t next_ = 0;
  uint64_t hits_ = 0;
  double pages_ = 0;
  uint64_t stale_hits_ = 0;
};

}  // namespace pindown::detail
