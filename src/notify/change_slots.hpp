// A lock-free table of changes, for writers that may not wait: hooks, signal handlers and the reader.
// Every access is sequentially consistent; docs/freshness.md relies on that one order.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "notify/change.hpp"

namespace pindown::detail {

class ChangeSlots {
 public:
  static constexpr int kSlots = 64;
  using Mask = uint64_t;

  // Returns the bit of the slot that now holds the change, or 0 if all are taken.
  Mask put(const Change& change) noexcept {
    Mask taken = taken_.load();
    int index = 0;
    do {
      index = std::countr_one(taken);
      if (index == kSlots) return 0;
    } while (!taken_.compare_exchange_weak(taken, taken | bit(index)));
    Slot& slot = slots_[index];
    // The update of ready_ publishes these.
    slot.begin.store(change.range.begin, std::memory_order_relaxed);
    slot.end.store(change.range.end, std::memory_order_relaxed);
    slot.effect.store(change.effect, std::memory_order_relaxed);
    slot.raw.store(change.raw, std::memory_order_relaxed);
    ready_ |= bit(index);
    return bit(index);
  }

  [[nodiscard]] int size() const noexcept { return std::popcount(taken_.load()); }

  void clear(Mask slots) noexcept {
    ready_ &= ~slots;
    taken_ &= ~slots;
  }

  // Returns the slots that it visited. A slot that is cleared meanwhile may yield any range.
  template <typename Visit>
  Mask for_each(Visit visit) const {
    const Mask ready = ready_.load();
    for (Mask left = ready; left != 0; left &= left - 1) {
      const Slot& slot = slots_[std::countr_zero(left)];
      visit(Change{{slot.begin.load(), slot.end.load()}, slot.effect.load(), slot.raw.load()});
    }
    return ready;
  }

 private:
  struct Slot {
    std::atomic<uintptr_t> begin;
    std::atomic<uintptr_t> end;
    std::atomic<Effect> effect;
    std::atomic<bool> raw;
  };
  static Mask bit(int index) { return Mask{1} << index; }

  std::atomic<Mask> taken_;
  std::atomic<Mask> ready_;
  std::array<Slot, kSlots> slots_;
};

}  // namespace pindown::detail
