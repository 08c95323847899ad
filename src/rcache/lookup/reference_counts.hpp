// Reference counts that a hit can change without touching another thread's memory. Each thread has counters
// of its own, and a region's references are the sum over the threads. docs/architecture.md has the protocol.
//
// Threads past the last set of counters, and all threads on a system without membarrier, take the lock for a
// hit. A region that has a billion references stays held for good.
#pragma once

#include <array>
#include <span>

#include "rcache/region.hpp"

namespace pindown::detail {

class ReferenceCounts {
 public:
  static constexpr size_t kThreads = std::extent_v<decltype(pindown_inline_cache::threads)>;

  explicit ReferenceCounts(pindown_inline_cache& shared);
  ReferenceCounts(const ReferenceCounts&) = delete;
  ReferenceCounts& operator=(const ReferenceCounts&) = delete;
  ~ReferenceCounts() { close(); }

  // Gives the calling thread counters until it exits, if some are free and the kernel has membarrier.
  static void enrol_thread() noexcept;
  // In a forked child, which has no other thread.
  static void forget_other_threads() noexcept;

  // These four need no lock. The first takes a reference on the calling thread's counter, if it has one.
  [[nodiscard]] bool take(const LookupEntry& entry) noexcept {
    pindown_inline_count* count = count_of(own(), entry);
    if (count != nullptr) pindown_inline_add_one(&count->acquired);
    return count != nullptr;
  }
  // Undoes that, or a failed hit's count. Unlike a release, it leaves no trace of a use.
  void take_back(const LookupEntry& entry) noexcept {
    uint32_t& acquired = count_of(own(), entry)->acquired;
    __atomic_store_n(&acquired, acquired - 1, __ATOMIC_RELEASE);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  void count_hits(int more) noexcept { __atomic_store_n(&own().hits, own().hits + more, __ATOMIC_RELAXED); }
  // Whether the calling thread has released more than it has acquired, or holds a great many references.
  [[nodiscard]] bool is_unsettled(const LookupEntry& entry) noexcept {
    const pindown_inline_count* count = count_of(own(), entry);
    return count != nullptr && count->acquired - count->released >= kMany;
  }

  // The rest needs the cache's lock.

  // Makes the calling thread's counters cover RegionPool::fast_entries, if there is memory.
  void extend_own(std::span<const LookupEntry> entries) noexcept;
  // Undoes a release too many, keeps the sum from wrapping, and evens out the calling thread's counter.
  void settle(Region& region) noexcept;
  // The thread with this index is ending. Unless few have ended, its counts go to the regions.
  void fold(size_t index) noexcept;
  // Call between changing lookup entries and trusting their regions' usage.
  void barrier() noexcept;

  struct Usage {
    uint32_t references;  // of a region whose entry closed before the last barrier: never too low
    uint32_t hits;        // wraps
  };
  [[nodiscard]] Usage usage(const Region& region) const noexcept;
  [[nodiscard]] bool held(const Region& region) const noexcept { return usage(region).references != 0; }
  // Those that took no lock.
  [[nodiscard]] uint64_t hits() const noexcept;
  // Sends every later release to the locked path, and frees the counters.
  void close() noexcept;

 private:
  using Thread = pindown_inline_thread;
  // All threads together cannot wrap a sum while each has fewer references than this.
  static constexpr uint32_t kMany = 1 << 20;

  Thread& own() noexcept { return *pindown_inline_own(&shared_); }
  // Null if the thread has none for this entry.
  [[nodiscard]] pindown_inline_count* count_of(const Thread& thread,
                                               const LookupEntry& entry) const noexcept {
    const size_t offset = reinterpret_cast<uintptr_t>(&entry) - reinterpret_cast<uintptr_t>(shared_.entries);
    return offset < thread.covered ? pindown_inline_count_at(&thread, offset) : nullptr;
  }
  [[nodiscard]] std::span<Thread* const> in_use() const { return std::span(in_use_).first(used_); }
  [[nodiscard]] Usage raw_usage(const Region& region) const noexcept;
  [[nodiscard]] bool others_may_be_counting() noexcept;

  pindown_inline_cache& shared_;
  std::array<Thread*, kThreads> in_use_{};
  size_t used_ = 0;
  uint64_t folded_hits_ = 0;
};

}  // namespace pindown::detail
