#include "rcache/holds.hpp"

#include <linux/membarrier.h>
#include <pthread.h>

#include <bit>
#include <chrono>
#include <span>
#include <thread>

#include "base/system.hpp"

namespace pindown::detail {

constinit thread_local size_t lane_offset [[gnu::tls_model("initial-exec")]] = 0;

namespace {

// A lane passes to a later thread with its counts, since only their sums matter.
std::array<std::atomic<bool>, Holds::kLanes> lane_taken;
constinit thread_local bool enrolled = false;

void leave_lane(void* taken) {
  lane_offset = 0;
  static_cast<std::atomic<bool>*>(taken)->store(false);
}

bool membarrier(int command) { return raw_syscall(SYS_membarrier, command, 0, 0) == 0; }

// Registering is slow once a process has several threads, so it happens when the library loads.
pthread_key_t exit_key;
const bool lanes_work =
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && pthread_key_create(&exit_key, leave_lane) == 0;

}  // namespace

void Holds::enrol_thread() noexcept {
  if (std::exchange(enrolled, true) || !lanes_work) return;
  for (size_t lane = 1; lane < kLanes; ++lane) {
    if (lane_taken[lane].exchange(true)) continue;
    if (pthread_setspecific(exit_key, &lane_taken[lane]) == 0) {
      lane_offset = lane * sizeof(Lane);
    } else {
      lane_taken[lane] = false;
    }
    return;
  }
}

void Holds::widen_own_lane(uint32_t ids) noexcept {
  Lane& lane = own_lane();
  if (lane_offset == 0 || lane.size >= ids) return;
  const uint32_t size = std::bit_ceil(std::max(ids, 64U));
  auto* tallies = static_cast<Tally*>(arena_.allocate(size * sizeof(Tally), alignof(Lane)));
  if (tallies == nullptr) return;
  for (uint32_t id = 0; id < lane.size; ++id) {
    // Skipping zeroes leaves untouched the pages of a thread that uses few regions.
    if (const uint32_t taken = lane.tallies[id].taken)
      tallies[id].taken.store(taken, std::memory_order_relaxed);
    if (const uint32_t given = lane.tallies[id].given)
      tallies[id].given.store(given, std::memory_order_relaxed);
  }
  if (lane.size == 0) in_use_[used_++] = &lane;
  lane.tallies = tallies;
  lane.size = size;
}

void Holds::barrier() noexcept {
  if (used_ == 0 || (used_ == 1 && in_use_[0] == &own_lane())) return;
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  // A seccomp filter came after the library loaded. No store stays unseen for as long as this.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

Holds::Usage Holds::usage(const Region& region) const noexcept {
  Usage usage{region.locked_holds, 0};
  const uint32_t id = region.offer->id;
  for (const Lane* lane : std::span(in_use_).first(used_)) {
    if (id >= lane->size) continue;
    // In this order, so that a hit which takes and gives back is never seen as only giving.
    const uint32_t given = lane->tallies[id].given.load(std::memory_order_acquire);
    const uint32_t taken = lane->tallies[id].taken.load(std::memory_order_relaxed);
    usage.holds += taken - given;
    usage.hits += taken;
  }
  return usage;
}

uint64_t Holds::hits() const noexcept {
  uint64_t hits = 0;
  for (const Lane* lane : std::span(in_use_).first(used_)) hits += lane->hits;
  return hits;
}

void Holds::close() noexcept {
  for (Lane* lane : std::span(in_use_).first(used_)) lane->size = 0;
}

}  // namespace pindown::detail
