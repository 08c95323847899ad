// A cache's region records. Each keeps one lookup entry for good.
#pragma once

#include <span>

#include "base/arena.hpp"
#include "base/reservation.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

// The entries of as many regions as the cache expects lie in one range of addresses, which the fast path
// needs. Any further regions get entries elsewhere, and are found through the tree. Not thread-safe.
class RegionPool {
 public:
  RegionPool(Arena& arena, size_t expected_regions, size_t further_domains = 0);

  // Null if there is no memory.
  Region* allocate() noexcept;
  void free(Region& region) noexcept;
  // Null if there is no memory.
  RegionExtras* extras_of(Region& region) noexcept;

  // The first entry of the fast path's range stands for no region. It serves nothing and stays open, so a hit
  // needs no test for it. It never moves, so any thread may ask for it.
  [[nodiscard]] LookupEntry* null_entry() const noexcept {
    return static_cast<LookupEntry*>(addresses_.range().pointer());
  }
  // From the null entry to the last of that range that is in use, with the other arrays between.
  [[nodiscard]] std::span<LookupEntry> fast_entries() const noexcept { return {null_entry(), fast_end_}; }
  [[nodiscard]] bool is_fast(const Region& region) const noexcept {
    return reinterpret_cast<uintptr_t>(region.entry) - addresses_.range().begin < addresses_.range().size();
  }

 private:
  Region* add_region() noexcept;
  LookupEntry* add_block() noexcept;

  Arena& arena_;
  const size_t further_domains_;
  Reservation addresses_;
  size_t opened_bytes_ = 0;
  LookupEntry* fast_end_ = nullptr;
  std::span<LookupEntry> unused_entries_;  // the rest of the latest block
  RegionList free_fast_;
  RegionList free_slow_;
};

}  // namespace pindown::detail
