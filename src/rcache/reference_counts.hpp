// Reference counts that a hit can change without touching another thread's memory. Each thread has counters
// of its own, and a region's references are the sum over the threads. docs/architecture.md has the protocol.
#pragma once

#include <array>
#include <span>

#include "base/arena.hpp"
#include "rcache/region.hpp"
#include "rcache/thread_counters.hpp"

namespace pindown::detail {

// Where the calling thread's counters are in every cache, in bytes. The counters at 0 cover no entry, which
// sends a thread that has none of its own to the locked path.
extern constinit thread_local size_t thread_counters_offset [[gnu::tls_model("initial-exec")]];

class ReferenceCounts {
 public:
  static constexpr size_t kThreads = 512;

  explicit ReferenceCounts(Arena& arena) : arena_(arena) {}

  // Gives the calling thread counters until it exits, if some are free and the kernel has membarrier. It may
  // allocate, so the caller must not have the cache's lock.
  static void enrol_thread() noexcept;
  ThreadCounters& own() noexcept {
    return *reinterpret_cast<ThreadCounters*>(reinterpret_cast<char*>(threads_.data()) +
                                              thread_counters_offset);
  }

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
  [[nodiscard]] std::span<ThreadCounters* const> in_use() const { return std::span(in_use_).first(used_); }

  std::array<ThreadCounters, kThreads> threads_;
  std::array<ThreadCounters*, kThreads> in_use_{};
  size_t used_ = 0;
  Arena& arena_;
};

}  // namespace pindown::detail
