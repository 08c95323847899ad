// Reference counts that a hit can change without touching another thread's memory. Each thread counts in
// a lane of its own, and a region's holds are the sum over the lanes. docs/architecture.md has the protocol.
#pragma once

#include <array>

#include "base/arena.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

// Both counts only grow, and wrap. Only the lane's thread writes them.
struct Tally {
  std::atomic<uint32_t> taken;
  std::atomic<uint32_t> given;

  // The compiler fences pair with Holds::barrier: either the reclaimer sees the count, or this thread's
  // next load sees that the region is dead.
  void take() noexcept {
    taken.store(taken.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  // The release pairs with the acquire in Holds::usage, and puts the holder's work before the unpin.
  void give() noexcept {
    given.store(given.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
};

struct alignas(128) Lane {
  Tally* tallies = nullptr;  // by region id
  uint32_t size = 0;
  Relaxed<uint64_t> hits;
};

// Where the calling thread's lane is in every cache, in bytes. Lane 0 is always empty, which sends a
// thread that has no lane to the locked path.
extern constinit thread_local size_t lane_offset [[gnu::tls_model("initial-exec")]];

class Holds {
 public:
  static constexpr size_t kLanes = 512;

  explicit Holds(Arena& arena) : arena_(arena) {}

  // Gives the calling thread a lane until it exits, if one is free and the kernel has membarrier.
  static void enrol_thread() noexcept;
  Lane& own_lane() noexcept {
    return *reinterpret_cast<Lane*>(reinterpret_cast<char*>(lanes_.data()) + lane_offset);
  }

  // The rest needs the cache's lock.

  // Makes the calling thread's lane cover this many ids, if it can.
  void widen_own_lane(uint32_t ids) noexcept;
  // Call between ending regions' offers and trusting their usage.
  void barrier() noexcept;

  struct Usage {
    uint32_t holds;  // of a dead region, after the barrier: never too low
    uint32_t hits;   // wraps
  };
  [[nodiscard]] Usage usage(const Region& region) const noexcept;
  [[nodiscard]] uint64_t hits() const noexcept;
  // Sends every later release to the locked path.
  void close() noexcept;

 private:
  std::array<Lane, kLanes> lanes_;
  std::array<Lane*, kLanes> in_use_{};
  size_t used_ = 0;
  Arena& arena_;
};

}  // namespace pindown::detail
