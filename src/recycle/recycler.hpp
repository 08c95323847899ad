// Keeps large blocks that the program frees, with their pages and registrations, for its next allocations.
//
//    in use ---free---> parked ---malloc---> lent ---free---> parked ...
//       |                 |                    |
//       | not worth it    | idle, in the way   | realloc, or not worth it
//       v                 v                    v
//                     glibc's own
//
// A block is parked if it has been registered, or keeps being freed and allocated. It must lie in the main
// heap or a mapping of its own, on the calling thread's NUMA node. A registered one serves requests down to
// half its size. docs/stacks.md says when blocks go back.
#pragma once

#include "base/exit_watch.hpp"
#include "base/spin_lock.hpp"
#include "base/thread.hpp"
#include "config/memory_gauge.hpp"
#include "recycle/heap_pause.hpp"
#include "recycle/recycled_counts.hpp"

namespace pindown::detail {

// Thread-safe, and never destroyed. A parked block is still allocated as far as glibc knows, so any call may
// go past us. One that cannot get the lock at once does.
class Recycler {
 public:
  Recycler() = default;  // throws

  // These are pindown_recycler's.
  void* allocate(size_t bytes, size_t alignment, bool zeroed) noexcept;
  bool park(void* address, bool threshold_is_fixed) noexcept;
  void before_resize(void* address, size_t bytes) noexcept;
  bool give_back() noexcept;
  void stop() noexcept;

  RecycledCounts& counts() noexcept { return counts_; }
  // For a forked child.
  void close_descriptors() noexcept { gauge_.close(); }

 private:
  // How far past `peak_` the process may go.
  [[nodiscard]] size_t slack() const noexcept { return std::max(peak_ / 16, size_t{3} << 20); }
  bool try_lock() noexcept;
  // Whether so many bytes have come and gone that a look at the gauge is due.
  bool counts_towards_a_look(size_t bytes) noexcept;
  size_t most_to_park(Milliseconds time) noexcept;
  void note_peak() noexcept;
  // How far the process would go past the slack, with so many bytes more.
  size_t excess_with(size_t coming) noexcept;
  void* allocate_beside_parked(const Wanted& wanted, bool zeroed) noexcept;
  // Frees the oldest of the chosen blocks, until it has freed so many bytes. Returns how many it did.
  size_t release(size_t bytes, const Choice& is_chosen = nullptr) noexcept;
  void release(const Block& block) noexcept;
  void wake() noexcept;
  void watch() noexcept;

  MemoryGauge gauge_;
  Churn churn_;
  Relaxed<size_t> peak_;  // the most that the process would have had resident without us, or less
  Relaxed<size_t> bytes_since_look_;
  Relaxed<size_t> most_to_park_;
  Relaxed<Milliseconds> next_look_around_;
  std::atomic<bool> stopped_ = false;
  RecycledCounts counts_;
  std::atomic<bool> unpins_are_due_ = false;
  std::atomic<uint32_t> wakes_ = 0;  // a futex

  static constexpr int kSkipBits = 7;
  struct alignas(64) Skips {
    Relaxed<uint8_t> calls;
  };
  std::array<Skips, 1 << kSkipBits> skips_;  // by a hash of the thread

  SpinLock lock_;  // never held around a system call
  ParkedBlocks blocks_;
  HeapPause heap_pause_;
  size_t most_parked_ = 0;  // since our thread last looked
  size_t wake_above_ = 0;   // of parked bytes

  ExitWatch exit_watch_;
  std::optional<Thread> thread_{std::in_place, kRecycleThread, Thread::Stack::usual, [this] { watch(); }};
};

}  // namespace pindown::detail
