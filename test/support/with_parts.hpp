// A fixture with a cache's parts, over a mock backend and made-up changes. No memory lies behind its pages.
#pragma once

#include "rcache/registrar.hpp"
#include "support/fake_subscription.hpp"
#include "support/mock_backend.hpp"

namespace pindown::detail {

class WithParts : public testing::Test {
 protected:
  using State = Region::State;
  static constexpr size_t kExpectedRegions = 100;

  explicit WithParts(uint64_t max_bytes = PINDOWN_UNLIMITED, uint32_t flags = 0)
      : settings{sizeof(settings), 0, flags, max_bytes, PINDOWN_UNLIMITED, 1, PINDOWN_AUTO, 0} {
    ReferenceCounts::enrol_thread();
    lookup.changes().adopt(SubscriptionPtr(&changes));
    budget.join(process, evictor);
    retirement.invalidate_changed();
  }
  ~WithParts() override {
    retirement.unpin_all_unlocking(lock);
    budget.leave();
  }

  static Range pages(size_t first, size_t count = 1) {
    return {(1000 + first) * test::kPage, (1000 + first + count) * test::kPage};
  }
  static Transfer transfer(Range range) { return {range.begin, range.size(), 0, 0}; }

  // The region is held.
  Region& miss(Range range) {
    const Request request{transfer(range)};
    Region& region = *registrar.miss_unlocking(lock, request, registrar.spec_for(request), true);
    lookup.extend_own_counters();
    return region;
  }
  Region* hit_with_lock(const Transfer& wanted) {
    Region* region = lookup.find({wanted});
    if (region != nullptr) lookup.hit_with_lock(*region, wanted);
    return region;
  }
  void release(Region& region) {
    --region.locked_references;
    evictor.after_release_unlocking(lock, region);
  }
  Region& idle(Range range) {
    Region& region = miss(range);
    release(region);
    return region;
  }
  // Whether the fast path serves the range. It leaves no reference.
  bool hits(Range range) {
    pindown_region* referenced = nullptr;
    const bool hit = pindown_inline_hit(shared.get(), range.begin, range.size(), 0, 0, &referenced) != 0;
    if (referenced != nullptr) ++own_count(*static_cast<LookupEntry*>(referenced)).released;
    return hit;
  }
  pindown_inline_count& own_count(const LookupEntry& entry) {
    return *pindown_inline_count_at(pindown_inline_own(shared.get()),
                                    reinterpret_cast<const char*>(&entry) - shared->entries);
  }

  test::MockBackend mock;
  FakeSubscription& changes = *new FakeSubscription;  // the lookup owns it
  const pindown_options settings;
  const Backend backend{mock.backend()};
  std::mutex mutex;
  CacheLock lock{mutex};
  pindown_stats stats{};
  Arena arena;
  ProcessBudget process;
  CacheBudget budget{settings, backend.callbacks()};
  RegionPool pool{arena, kExpectedRegions};
  const std::unique_ptr<pindown_inline_cache> shared = std::make_unique<pindown_inline_cache>();
  Lookup lookup{*shared, pool, kExpectedRegions};
  EvictionPolicy policy{lookup.references()};
  Retirement retirement{backend, pool, lookup, policy, budget, stats};
  Evictor evictor{mutex, backend, lookup, policy, budget, retirement, stats};
  DeviceRegions devices{settings.max_device_bytes, lookup, retirement, evictor, stats};
  Pinner pinner{mutex, budget, retirement, evictor, devices, stats};
  Registrar registrar{backend,    false,   pool,    lookup, policy, budget,
                      retirement, evictor, devices, pinner, stats};
};

}  // namespace pindown::detail
