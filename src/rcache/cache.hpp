// A registration cache. It owns the parts and their lock, sends each call to its part, and sees them through
// a fork and the cache's end. docs/architecture.md names the parts.
#pragma once

#include "rcache/domains.hpp"
#include "rcache/progress_thread.hpp"
#include "rcache/registrar.hpp"
#include "rcache/room_signal.hpp"

namespace pindown::detail {

// The C API's pindown_cache points to its base, which is what the hit and the release read.
class Cache : public pindown_inline_cache {
 public:
  // There is a backend for each domain. `options` may be null.
  static Cache* create(std::span<const pindown_backend> backends, const pindown_options* options);
  void destroy() noexcept;

  // For a hit that its entry did not serve. If this fails too, it gives the reference back.
  bool finish_hit(pindown_region* referenced, const Transfer& transfer) noexcept {
    if (referenced == nullptr) return false;
    auto& entry = *static_cast<LookupEntry*>(referenced);
    if (!lookup_.finish_hit(entry.region(), transfer)) {
      take_back(entry);
      return false;
    }
    settle_if_due(entry);
    return true;
  }
  // Everything else, errors included. Throws.
  pindown_region* acquire(Request request);
  // Null on a miss.
  pindown_region* look_up(const Request& request);

  [[gnu::always_inline]] void release(LookupEntry& entry) noexcept {
    if (pindown_inline_release(this, &entry) == 0) release_with_lock(entry.region());
  }
  // For a release that is counted, and that has more to do.
  void report_release(Region& region) noexcept;

  // These are for a region that the caller holds.
  void hold(LookupEntry& entry) noexcept;
  bool valid(Region& region);
  RegionExtras& extras_of(Region& region);
  pindown_key make_key(Region& region, size_t domain);

  void listen(const pindown_listener& listener);
  void add_waiter(std::unique_ptr<DrainWaiters::Waiter> waiter) noexcept;

  // Only regions with this iova offset, if one is given.
  void flush(Range range, std::optional<uint64_t> iova_offset = std::nullopt);
  void accept_promise(Range range);
  bool evict_one();
  void progress();
  int descriptor();
  // Makes progress first, so it may call the backend.
  pindown_stats current_stats();
  pindown_stats stats() noexcept;
  // Adds what only this cache knows.
  void add_figures(pindown_figures& figures) noexcept;
  // Whether the parts agree with each other. For tests.
  bool consistent();

  // The lock is held across a fork, so that the child finds the cache whole.
  void before_fork() noexcept;
  void after_fork() noexcept { mutex_.unlock(); }
  void note_end_of_thread(size_t index) noexcept;

 private:
  Cache(std::vector<Backend> backends, const pindown_options& settings);
  ~Cache() = default;

  [[nodiscard]] bool probe(Range bytes);
  pindown_region* hit_without_lock(const Request& request) noexcept;
  Region* hit_with_lock_unlocking(CacheLock& lock, const Request& request, Range* piece) noexcept;
  Region& hit_or_miss_unlocking(CacheLock& lock, Request& request, const RegionSpec& wanted, bool trusted,
                                std::unique_ptr<DeviceMemory>& device);
  template <typename Call>
  auto noting_failure(CacheLock& lock, Call call);
  void settle_if_due(LookupEntry& entry) noexcept;

  CacheLock lock_and_catch_up();
  CacheLock lock_and_make_progress(size_t most_device_regions = SIZE_MAX);
  int descriptor_of_changes();
  void start_chore() noexcept;
  void end_chore() noexcept;
  void take_back(LookupEntry& entry) noexcept;
  void release_with_lock(Region& region) noexcept;
  void after_release_unlocking(CacheLock& lock, Region& region) noexcept;

  [[nodiscard]] bool inherited() noexcept { return lookup_.changes().subscription().inherited(); }
  bool disown_if_inherited() noexcept;
  void restart_in_child();
  void finish_start();

  const std::vector<Backend> backends_;
  const Backend& backend_ = backends_.front();
  const pindown_options settings_;

  std::mutex mutex_;
  pindown_stats stats_{};  // its hits leave out those that took no lock
  Arena arena_;
  CacheBudget budget_{settings_, backend_.callbacks()};
  RegionPool pool_{arena_, budget_.expected_regions(), backends_.size() - 1};
  Lookup lookup_{*this, pool_, budget_.expected_regions()};
  EvictionPolicy policy_{lookup_.references()};
  Retirement retirement_{backend_, pool_, lookup_, policy_, budget_, stats_};
  Evictor evictor_{mutex_, backend_, lookup_, policy_, budget_, retirement_, stats_};
  DeviceRegions devices_{settings_.max_device_bytes, lookup_, retirement_, evictor_, stats_};
  Pinner pinner_{mutex_, budget_, retirement_, evictor_, devices_, stats_};
  Domains domains_{backends_, pool_, policy_, budget_, retirement_, evictor_, pinner_, stats_};
  Registrar registrar_{backend_,    (settings_.flags & PINDOWN_MERGE_RIGHTS) != 0,
                       pool_,       lookup_,
                       policy_,     budget_,
                       retirement_, evictor_,
                       devices_,    pinner_,
                       stats_};
  RoomSignal room_;
  std::unique_ptr<ProgressThread> progress_thread_;
  // The chore unpins freed memory. It is due from the first miss, unless the caller sees to that itself.
  enum class Chore : uint8_t { not_yet_due, started, declined };
  std::atomic<Chore> chore_ = Chore::declined;

  bool disowned_ = false;              // the regions are known to be a parent's
  uint64_t references_after_end_ = 0;  // not 0 only in a destroyed cache
};

}  // namespace pindown::detail
