// Reference counts that a hit can change without touching another thread's memory. Each thread has counters
// of its own, and a region's references are the sum over the threads. docs/architecture.md has the protocol.
#pragma once

#include <array>
#include <span>

#include "base/arena.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

class ReferenceCounts {
 public:
  static constexpr size_t kThreads = std::extent_v<decltype(pindown_inline_cache::threads)>;

  ReferenceCounts(pindown_inline_cache& shared, Arena& arena);

  // Gives the calling thread counters until it exits, if some are free and the kernel has membarrier.
  static void enrol_thread() noexcept;

  // These three need no lock. The first takes a reference on the calling thread's counter, if it has one.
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

  // The rest needs the cache's lock.

  // Makes the calling thread's counters cover RegionPool::fast_entries, if there is memory.
  void extend_own(std::span<const LookupEntry> entries) noexcept;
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
  // Sends every later release to the locked path.
  void close() noexcept;

 private:
  using Thread = pindown_inline_thread;

  Thread& own() noexcept { return *pindown_inline_own(&shared_); }
  // Null if the thread has none for this entry.
  [[nodiscard]] pindown_inline_count* count_of(const Thread& thread,
                                               const LookupEntry& entry) const noexcept {
    const size_t offset = reinterpret_cast<uintptr_t>(&entry) - reinterpret_cast<uintptr_t>(shared_.entries);
    return offset < thread.covered ? pindown_inline_count_at(&thread, offset) : nullptr;
  }
  [[nodiscard]] std::span<Thread* const> in_use() const { return std::span(in_use_).first(used_); }
  [[nodiscard]] bool others_may_be_counting() noexcept;

  pindown_inline_cache& shared_;
  std::array<Thread*, kThreads> in_use_{};
  size_t used_ = 0;
  Arena& arena_;
};

}  // namespace pindown::detail
