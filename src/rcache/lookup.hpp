// Finds the region that serves a transfer, and takes a reference to it. This is the hit.
#pragma once

#include "rcache/change_tracker.hpp"
#include "rcache/page_table.hpp"
#include "rcache/reference_counts.hpp"
#include "rcache/region_pool.hpp"

namespace pindown::detail {

// The tree has every region that is cached or about to be. The page table has hints that spare most hits a
// walk of the tree.
class Lookup {
 public:
  Lookup(Arena& arena, const RegionPool& pool, size_t expected_regions)
      : table_(pool.fast_entries().data(), expected_regions), references_(arena), pool_(pool) {}

  // These two take no lock. If one fails, the caller releases `referenced`, which may be null. That keeps
  // every call out of the hit.
  [[gnu::always_inline]] bool hit(const Transfer& transfer, pindown_region*& referenced) noexcept {
    if (!changes_.fast_path_open()) [[unlikely]]
      return referenced = nullptr, false;
    return reference(table_.find(transfer.address), transfer, false, referenced);
  }
  // For a region that needs a check of its own, after await_events, and for one that the table does not lead
  // to.
  bool hit_through_tree(const Transfer& transfer, pindown_region*& referenced,
                        Range bounds = kAllAddresses) noexcept;

  // Takes back the count of a hit that its region turned out not to serve.
  void uncount_hit() noexcept { references_.own().hits = references_.own().hits - 1; }

  // The rest needs the cache's lock.

  // A cached region that serves the transfer, with a reference taken, or null.
  Region* hit_with_lock(const Transfer& transfer, Range bounds = kAllAddresses) noexcept;

  // From now a change can find the region, though no hit can.
  void insert(Region& region) noexcept { tree_.insert(region); }
  // The inserted region starts to serve hits.
  void publish(Region& region) noexcept;
  // Sends the hits in exposed memory past the fast path.
  void mark_exposed() noexcept;
  // A hit that is under way may still take a reference, until the next barrier.
  void remove(Region& region) noexcept;
  // Gives hints to the regions that a removed one hid in this range.
  void restore_hints(Range range) noexcept;

  // Lets the calling thread's later hits and releases go without the lock.
  void extend_own_counters() noexcept { references_.extend_own(pool_.fast_entries()); }
  [[nodiscard]] bool consistent() const noexcept;

  ChangeTracker& changes() noexcept { return changes_; }
  ReferenceCounts& references() noexcept { return references_; }
  [[nodiscard]] const IntervalTree& tree() const noexcept { return tree_; }

 private:
  // For a fast entry. Counts first and checks afterwards: a region whose entry is still open cannot then be
  // unpinned.
  [[gnu::always_inline]] bool reference(LookupEntry& entry, const Transfer& transfer, bool checked,
                                        pindown_region*& referenced) noexcept {
    ThreadCounters& counters = references_.own();
    if (!counters.reaches(entry)) [[unlikely]]
      return referenced = nullptr, false;
    referenced = &entry;
    counters.of(entry).acquire();
    if (!entry.serves(transfer)) [[unlikely]] {
      const Region& region = entry.region();
      if (!region.serves(transfer) ||
          (!checked && region.has(Region::kOwnChecks) && !passes_file_check(region)))
        return false;
    }
    counters.hits = counters.hits + 1;
    return true;
  }
  // Another thread may have drained the change, and closed the entry, since the hit began.
  [[nodiscard]] bool passes_file_check(const Region& region) const noexcept {
    return !region.has(Region::kNeedsProbe | Region::kOnDevice) && changes_.files_drained() &&
           !region.entry->closed();
  }
  [[nodiscard]] Region* search_tree(const Transfer& transfer, Range bounds, size_t steps) const noexcept;

  alignas(128) ChangeTracker changes_;  // shares its cache line with the start of the table
  PageTable table_;
  ReferenceCounts references_;
  IntervalTree tree_;
  const RegionPool& pool_;
};

}  // namespace pindown::detail
