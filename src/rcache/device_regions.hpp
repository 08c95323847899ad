// The cached regions of device memory: their own budget, and the search for those that have been freed.
//
// Nothing reports a free. So each hit checks its own region, and a sweep checks the others.
#pragma once

#include "device/device_memory.hpp"
#include "rcache/budget/evictor.hpp"

namespace pindown::detail {

// It needs the cache's lock, except where it says otherwise.
class DeviceRegions {
 public:
  DeviceRegions(uint64_t max_bytes, Lookup& lookup, Retirement& retirement, Evictor& evictor,
                pindown_stats& stats)
      : max_bytes_(max_bytes), lookup_(lookup), retirement_(retirement), evictor_(evictor), stats_(stats) {}

  // For a region that has just been published. It leaves by itself when it is retired.
  void add(Region& region) noexcept;

  // Whether a held region that covers the request still has its memory. The caller must not have the lock.
  [[nodiscard]] static bool serves(const Region& region, const Request& request) noexcept;
  // Whether it is this hit's turn to sweep. It needs no lock.
  [[nodiscard]] static bool hit_should_sweep() noexcept;
  // Checks the regions whose turn it is, and ends those that have been freed.
  void sweep_unlocking(CacheLock& lock, size_t most) noexcept;
  // The caller holds the region.
  void end_freed_unlocking(CacheLock& lock, Region& region) noexcept;

  // Evicts so that a new region of this size fits the budget. If it cannot fit, it evicts nothing.
  bool make_room_unlocking(CacheLock& lock, uint64_t bytes) noexcept;
  // Returns whether any was idle.
  bool evict_unlocking(CacheLock& lock, uint64_t bytes) noexcept;

 private:
  [[nodiscard]] bool idle(const DeviceMemory& memory) const noexcept {
    return !lookup_.references().held(*memory.region);
  }

  const uint64_t max_bytes_;
  Lookup& lookup_;
  Retirement& retirement_;
  Evictor& evictor_;
  pindown_stats& stats_;
  // The sweep and eviction both take from the front, and put back at the end.
  boost::intrusive::list<DeviceMemory, boost::intrusive::constant_time_size<false>> cached_;
};

}  // namespace pindown::detail
