// Finds the region that serves a transfer, and takes a reference to it. It keeps what the hit in
// <pindown/inline.h> reads, and serves the hits that this cannot.
#pragma once

#include "rcache/lookup/change_tracker.hpp"
#include "rcache/lookup/hit_tally.hpp"
#include "rcache/lookup/page_table.hpp"
#include "rcache/lookup/reference_counts.hpp"
#include "rcache/lookup/region_index.hpp"
#include "rcache/region_pool.hpp"

namespace pindown::detail {

// The index has every region that is cached or about to be. The page table has hints that spare most hits a
// walk of its trees.
class Lookup {
 public:
  Lookup(pindown_inline_cache& shared, const RegionPool& pool, size_t expected_regions)
      : changes_(shared),
        table_(shared, pool.null_entry(), expected_regions),
        references_(shared),
        pool_(pool) {}

  // These take no lock.

  // For a hit that has taken a reference, and that the entry alone did not serve. If this fails too, the
  // caller takes it back.
  bool finish_hit(const Region& region, Transfer transfer) noexcept;
  // For a region that needs a probe or a device's check, after that, and for one that the table does
  // not lead to. If it fails, the caller takes back `referenced`, which may be null.
  bool hit_through_tree(const Request& request, pindown_region*& referenced) noexcept;
  // Takes back the count of a hit that its region turned out not to serve.
  void uncount_hit() noexcept { references_.count_hits(-1); }

  // The rest needs the cache's lock.

  // A cached region that serves the request, or null. It declines the request only if all of them do.
  [[nodiscard]] Region* find(const Request& request) const noexcept;
  // Takes a reference to such a region.
  void hit_with_lock(Region& region, const Transfer& transfer) noexcept;
  // A region in this state that covers the request, or null.
  [[nodiscard]] const Region* find_cover(const Request& request, Region::State state) const noexcept;
  // Whether a region has come since the request's search that it should wait for, or hit.
  [[nodiscard]] bool has_news_for(const Request& request) const noexcept;
  [[nodiscard]] uint64_t insertions() const noexcept { return insertions_; }
  // The cached region declines nothing from now.
  static void stop_declining(Region& region) noexcept;

  // From now a change can find the region, though no hit can.
  void insert(Region& region) noexcept;
  // The inserted region starts to serve hits.
  void publish(Region& region) noexcept;
  // A hit that is under way may still take a reference, until the next barrier.
  void remove(Region& region) noexcept;
  // Gives hints to the regions that a removed one hid.
  void restore_hints(const Region& removed) noexcept;

  // Lets the calling thread's later hits and releases go without the lock.
  void extend_own_counters() noexcept { references_.extend_own(pool_.fast_entries()); }
  [[nodiscard]] bool consistent() const noexcept;

  ChangeTracker& changes() noexcept { return changes_; }
  ReferenceCounts& references() noexcept { return references_; }
  HitTally& tally() noexcept { return tally_; }
  [[nodiscard]] const RegionIndex& index() const noexcept { return index_; }

 private:
  [[nodiscard]] Region* search(const Request& request, size_t steps) const noexcept;

  ChangeTracker changes_;
  PageTable table_;
  ReferenceCounts references_;
  HitTally tally_{references_};
  RegionIndex index_;
  uint64_t insertions_ = 0;
  const RegionPool& pool_;
};

}  // namespace pindown::detail
