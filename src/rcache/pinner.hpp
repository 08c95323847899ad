// Pins a region in a domain. When the backend refuses for want of room, it evicts and tries again.
#pragma once

#include "config/system_limits.hpp"
#include "rcache/device_regions.hpp"

namespace pindown::detail {

// The caller does not have the cache's lock, and the budget counts the pin already.
class Pinner {
 public:
  Pinner(std::mutex& mutex, CacheBudget& budget, Retirement& retirement, Evictor& evictor,
         DeviceRegions& devices, const pindown_stats& stats)
      : mutex_(mutex),
        budget_(budget),
        retirement_(retirement),
        evictor_(evictor),
        devices_(devices),
        stats_(stats) {}

  struct Order {
    const Backend& backend;
    const Region& region;
    void*& handle;
    LookupEntry::Keys& keys;
    bool may_evict = true;
    bool weighs = false;  // it asks the kernel what the pin has cost
  };
  struct Outcome {  // it fits two registers
    Outcome() = default;
    Outcome(int code, const char* text, bool lacks_room = false)
        : error(static_cast<int16_t>(code >= 0 && code <= INT16_MAX ? code : EIO)),
          has_no_room(lacks_room),
          backends_text(text) {}

    int16_t error = 0;         // a positive errno. It is E2BIG if the system's limit can never have room.
    bool has_no_room = false;  // and eviction did not help
    uint32_t extra_pages = 0;  // that the kernel has charged, beyond the region's own
    const char* backends_text = nullptr;
  };
  Outcome pin(const Order& order) noexcept;
  // Why the pin has failed. Throws.
  [[nodiscard]] std::string describe(const Outcome& outcome) const;

 private:
  static Outcome pin_once(const Order& order) noexcept;
  // These two need the lock.
  bool is_exempt_from(uint64_t limit) noexcept;
  Amount make_room_unlocking(CacheLock& lock, const Region& region, Amount wanted,
                             uint64_t system_limit) noexcept;

  std::mutex& mutex_;
  CacheBudget& budget_;
  Retirement& retirement_;
  Evictor& evictor_;
  DeviceRegions& devices_;
  const pindown_stats& stats_;
  uint64_t known_limit_ = pin_limit();
  uint64_t peak_under_old_limit_ = 0;
};

}  // namespace pindown::detail
