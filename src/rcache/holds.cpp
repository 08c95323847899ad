#include "rcache/holds.hpp"

#include <linux/membarrier.h>
#include <pthread.h>

#include <bit>
#include <chrono>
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

void Holds::widen_own_lane(std::span<const Offer> offers) noexcept {
  Lane& lane = own_lane();
  if (lane_offset == 0 || lane.covers(offers.back())) return;
  // A load waits for an earlier store to the same place in another page, so tallies lie askew of offers.
  constexpr size_t kSkew = 4 * alignof(Lane);
  const size_t bytes = std::bit_ceil(std::max(offers.size_bytes(), kSkew));
  const auto memory = reinterpret_cast<uintptr_t>(arena_.allocate(kSkew + bytes, 2 * kSkew));
  if (memory == 0) return;
  const auto first = reinterpret_cast<uintptr_t>(offers.data());
  const Lane wider{memory + kSkew - first, first + bytes, {}};
  for (const Offer* offer = offers.data(); lane.covers(*offer); ++offer) {
    // Skipping zeroes leaves untouched the pages of a thread that uses few regions.
    for (const auto count : {&Tally::taken, &Tally::given}) {
      if (const uint32_t value = lane.tally(*offer).*count)
        (wider.tally(*offer).*count).store(value, std::memory_order_relaxed);
    }
  }
  if (lane.limit == 0) in_use_[used_++] = &lane;
  lane.distance = wider.distance;
  lane.limit = wider.limit;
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
  for (const Lane* lane : std::span(in_use_).first(used_)) {
    if (!lane->covers(*region.offer)) continue;
    const Tally& tally = lane->tally(*region.offer);
    // In this order, so that a hit which takes and gives back is never seen as only giving.
    const uint32_t given = tally.given.load(std::memory_order_acquire);
    const uint32_t taken = tally.taken.load(std::memory_order_relaxed);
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
  for (Lane* lane : std::span(in_use_).first(used_)) lane->limit = 0;
}

}  // namespace pindown::detail
