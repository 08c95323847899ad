#include "rcache/device_regions.hpp"

#include "device/callers_dmabuf.hpp"

namespace pindown::detail {

void DeviceRegions::add(Region& region) noexcept {
  DeviceMemory& memory = *region.device();
  memory.region = &region;
  memory.used = true;
  cached_.push_back(memory);
}

// A caller that names a dmabuf has just shown that it is alive, by whichever descriptor.
bool DeviceRegions::serves(const Region& region, const Request& request) noexcept {
  DeviceMemory& memory = *region.device();
  if (!memory.used) memory.used = true;
  if (request.dmabuf != nullptr) return memory.dmabuf_id() == request.dmabuf->dmabuf_id();
  return memory.dmabuf_id() == DmabufId() && memory.unchanged(request.transfer.bytes());
}

bool DeviceRegions::hit_should_sweep() noexcept {
  constexpr unsigned kHitsForASweep = 32;
  static constinit Relaxed<unsigned> hits;
  hits = hits + 1;
  return hits % kHitsForASweep == 0;
}

void DeviceRegions::sweep_unlocking(CacheLock& lock, size_t most) noexcept {
  size_t count = 0;
  for (auto at = cached_.begin(); at != cached_.end() && count < most; ++at) ++count;
  for (; count != 0 && !cached_.empty(); --count) {
    DeviceMemory& memory = cached_.front();
    Region& region = *memory.region;
    cached_.splice(cached_.end(), cached_, cached_.begin());
    ++region.locked_references;
    bool unchanged = false;
    {
      const Unlocked unlocked(lock);
      unchanged = memory.unchanged(region.spec().bytes);
    }
    if (!unchanged) end_freed_unlocking(lock, region);
    --region.locked_references;
    evictor_.after_release_unlocking(lock, region);
  }
}

void DeviceRegions::end_freed_unlocking(CacheLock& lock, Region& region) noexcept {
  stats_.invalidations += retirement_.retire_one(region, PINDOWN_END_CHANGED);
  retirement_.finish_unlocking(lock);
}

bool DeviceRegions::make_room_unlocking(CacheLock& lock, uint64_t bytes) noexcept {
  const uint64_t missing = saturating_minus(stats_.device_bytes + bytes, max_bytes_);
  uint64_t spare = 0;
  for (auto at = cached_.begin(); at != cached_.end() && spare < missing; ++at)
    spare += idle(*at) ? at->region->range().size() : 0;
  return missing == 0 || (spare >= missing && evict_unlocking(lock, missing));
}

// The first round passes over the regions that have been used since the last eviction.
bool DeviceRegions::evict_unlocking(CacheLock& lock, uint64_t bytes) noexcept {
  uint64_t evicted = 0;
  for (int round = 0; round < 2; ++round) {
    for (auto next = cached_.begin(); next != cached_.end() && evicted < bytes;) {
      DeviceMemory& memory = *next++;
      const bool spared = round == 0 && memory.used;
      memory.used = false;
      if (spared || !idle(memory)) continue;
      evicted += memory.region->range().size();
      stats_.evictions += retirement_.retire_one(*memory.region, PINDOWN_END_EVICTED);
    }
  }
  retirement_.finish_unlocking(lock);
  return evicted != 0;
}

}  // namespace pindown::detail
