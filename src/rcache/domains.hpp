// A cache's further domains, in which a region is registered when its key there is first wanted.
#pragma once

#include <vector>

#include "rcache/pinner.hpp"

namespace pindown::detail {

class Domains {
 public:
  // `backends` has the first domain's too.
  Domains(const std::vector<Backend>& backends, RegionPool& pool, EvictionPolicy& policy, CacheBudget& budget,
          Retirement& retirement, Evictor& evictor, Pinner& pinner, pindown_stats& stats)
      : backends_(backends),
        pool_(pool),
        policy_(policy),
        budget_(budget),
        retirement_(retirement),
        evictor_(evictor),
        pinner_(pinner),
        stats_(stats) {}

  // Whether the held region has a key in the domain already. It needs no lock.
  [[nodiscard]] static bool find(const Region& region, size_t domain, pindown_key& key) noexcept;
  // Registers the held region there, or waits for the thread that is doing so. If it throws, the lock may be
  // left unlocked.
  void register_unlocking(CacheLock& lock, Region& region, size_t domain);

 private:
  const std::vector<Backend>& backends_;
  RegionPool& pool_;
  EvictionPolicy& policy_;
  CacheBudget& budget_;
  Retirement& retirement_;
  Evictor& evictor_;
  Pinner& pinner_;
  pindown_stats& stats_;
};

}  // namespace pindown::detail
