// Reference counts that a hit can change without touching another thread's memory. Each thread counts in
// a lane of its own, and a region's holds are the sum over the lanes. docs/architecture.md has the protocol.
#pragma once

#include <array>
#include <span>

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

// Its tallies lie as the offers do, a fixed distance away.
struct alignas(128) Lane {
  static_assert(sizeof(Tally) == sizeof(Offer));
  [[nodiscard]] bool covers(const Offer& offer) const { return reinterpret_cast<uintptr_t>(&offer) < limit; }
  [[nodiscard]] Tally& tally(const Offer& offer) const {
    return *reinterpret_cast<Tally*>(reinterpret_cast<uintptr_t>(&offer) + distance);
  }

  uintptr_t distance = 0;
  uintptr_t limit = 0;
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

  // Makes the calling thread's lane cover these, which are all of the cache's, if it can.
  void widen_own_lane(std::span<const Offer> offers) noexcept;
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
