// One thread's reference counts in one cache. Only that thread writes them.
#pragma once

#include "base/relaxed.hpp"
#include "rcache/lookup_entry.hpp"

namespace pindown::detail {

// Both numbers only grow, and wrap. So their difference is the thread's share of a region's references, and
// the first alone tells the eviction policy of hits.
struct ReferenceCounter {
  std::atomic<uint32_t> acquired;
  std::atomic<uint32_t> released;

  // The compiler fences pair with ReferenceCounts::barrier: either the thread that changes a lookup entry
  // sees the count, or this thread's next load sees the changed entry.
  void acquire() noexcept {
    acquired.store(acquired.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  // The store pairs with the load in ReferenceCounts::usage, and puts the holder's work before the unpin.
  void release() noexcept {
    released.store(released.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
};

// The counters form an array parallel to the lookup entries, so one addition finds an entry's counter.
struct alignas(128) ThreadCounters {
  static_assert(sizeof(ReferenceCounter) == sizeof(LookupEntry));

  [[nodiscard]] bool covers(const LookupEntry& entry) const {
    return address_of(entry) >= entries.begin && reaches(entry);
  }
  // The same for an entry from the page table, which cannot lie below the first.
  [[nodiscard]] bool reaches(const LookupEntry& entry) const { return address_of(entry) < entries.end; }
  [[nodiscard]] ReferenceCounter& of(const LookupEntry& entry) const {
    return *reinterpret_cast<ReferenceCounter*>(address_of(entry) + distance);
  }
  static uintptr_t address_of(const LookupEntry& entry) { return reinterpret_cast<uintptr_t>(&entry); }

  Range entries;           // those that have a counter
  uintptr_t distance = 0;  // from an entry to its counter
  Relaxed<uint64_t> hits;
};

}  // namespace pindown::detail
