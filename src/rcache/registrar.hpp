// The miss: merge, make room, watch, pin, look again, publish.
#pragma once

#include <climits>

#include "rcache/pinner.hpp"

namespace pindown::detail {

class Registrar {
 public:
  Registrar(const Backend& backend, bool merge_rights, RegionPool& pool, Lookup& lookup,
            EvictionPolicy& policy, CacheBudget& budget, Retirement& retirement, Evictor& evictor,
            DeviceRegions& devices, Pinner& pinner, pindown_stats& stats)
      : backend_(backend),
        merge_rights_(merge_rights),
        pool_(pool),
        lookup_(lookup),
        policy_(policy),
        budget_(budget),
        retirement_(retirement),
        evictor_(evictor),
        devices_(devices),
        pinner_(pinner),
        stats_(stats) {}

  // What would be registered for the request. Throws if the request is not valid. It needs no lock.
  [[nodiscard]] RegionSpec spec_for(const Request& request) const;
  // Each registers, and returns the region with one reference. If it throws, the lock is left unlocked.
  // Null if the caller should look again: another thread has begun a region that would serve, or the memory
  // is not the host's and the process has more GPU drivers than the caller has asked.
  Region* miss_unlocking(CacheLock& lock, const Request& request, const RegionSpec& wanted, bool may_merge,
                         unsigned drivers_asked = UINT_MAX);
  // The region takes the memory over.
  Region* device_miss_unlocking(CacheLock& lock, const Request& request,
                                std::unique_ptr<DeviceMemory>& memory);

 private:
  enum class Purpose : uint8_t {
    merge,  // to be cached in place of its neighbours, but only if nothing is in the way
    cache,
    over_budget,  // to be cached while it is held
    exact,        // never to be cached
    trial,        // the same, and nothing is evicted for it
  };
  // What the cache knows of a failed pin, beyond the backend's own words.
  enum class Obstacle : uint8_t { none, unmapped, new_driver, twin };
  struct Plan {
    const Request& request;
    RegionSpec spec;
    Purpose purpose;
    DeviceMemory* device = nullptr;
    unsigned drivers_asked = UINT_MAX;
  };
  struct Attempt {
    Region* region = nullptr;
    const char* why_uncached = nullptr;
    Pinner::Outcome outcome;
    Obstacle obstacle = Obstacle::none;

    [[nodiscard]] bool is_settled() const { return region != nullptr || obstacle >= Obstacle::new_driver; }
  };

  [[nodiscard]] Amount charge_for(const RegionSpec& spec) const noexcept;
  [[nodiscard]] uint64_t longest_merge() const noexcept;
  Attempt try_suspect_page_unlocking(CacheLock& lock, const Plan& plan) noexcept;
  Attempt make_room_and_register_unlocking(CacheLock& lock, Plan& plan);
  Region* conclude(CacheLock& lock, const Request& request, const Attempt& attempt);
  Attempt register_unlocking(CacheLock& lock, const Plan& plan) noexcept;
  Region* new_record(const Plan& plan) noexcept;
  void begin(Region& region, const Plan& plan) noexcept;
  [[nodiscard]] bool may_cost_huge_pages(const RegionSpec& spec) const noexcept;
  // The caller of these three does not have the lock.
  void watch_and_pin(std::mutex& mutex, Region& region, const Plan& plan, bool weighs,
                     Attempt& attempt) noexcept;
  void pin_device(Region& region, const Plan& plan, Attempt& attempt) noexcept;
  const Refusal* watch(std::mutex& mutex, const Region& region) noexcept;
  void publish(Region& region) noexcept;

  [[noreturn]] void fail_too_long(CacheLock& lock, uint64_t bytes);
  [[noreturn]] void fail_over_hard_limit(CacheLock& lock, uint64_t bytes);
  [[noreturn]] void fail_to_register(CacheLock& lock, const Request& request, const Attempt& attempt);

  const Backend& backend_;
  const bool merge_rights_;
  RegionPool& pool_;
  Lookup& lookup_;
  EvictionPolicy& policy_;
  CacheBudget& budget_;
  Retirement& retirement_;
  Evictor& evictor_;
  DeviceRegions& devices_;
  Pinner& pinner_;
  pindown_stats& stats_;
  uint64_t pins_begun_ = 0;
  uint64_t pins_ended_ = 0;
};

}  // namespace pindown::detail
