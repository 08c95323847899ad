// Changes from those who may not wait for the dispatcher's lock. Its next holder delivers them.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "notify/change.hpp"

namespace pindown::detail {

// It takes no lock, and keeps no order. Valid as zeroed memory. Every access is sequentially consistent.
class Inbox {
 public:
  // Changes that find no free slot widen a coarse range, so none is lost.
  void push(Change change) noexcept {
    // Out of order, it is only safe to forget what was known.
    if (change.effect > Effect::unmap) change = {change.range, Effect::unmap};
    for (Mask taken = taken_; taken != UINT64_MAX;) {
      const int index = std::countr_one(taken);
      if (!taken_.compare_exchange_weak(taken, taken | Mask{1} << index)) continue;
      slots_[index] = change;
      ready_ |= Mask{1} << index;  // publishes the slot
      return;
    }
    std::atomic<uint64_t>& overflow = overflows_[static_cast<size_t>(change.effect)];
    for (uint64_t packed = overflow;
         !overflow.compare_exchange_weak(packed, pack(unpack(packed).hull(change.range)));) {
    }
  }

  [[nodiscard]] bool is_half_full() const noexcept { return std::popcount(taken_.load()) >= kSlots / 2; }

  // Not thread-safe, but it may run beside push.
  template <typename Visit>
  void drain(Visit visit) {
    if (const Mask ready = ready_) {
      for (Mask left = ready; left != 0; left &= left - 1) visit(slots_[std::countr_zero(left)]);
      ready_ &= ~ready;
      taken_ &= ~ready;
    }
    for (size_t effect = 0; effect < overflows_.size(); ++effect) {
      if (overflows_[effect] != 0)
        visit(Change{unpack(overflows_[effect].exchange(0)), static_cast<Effect>(effect)});
    }
  }

 private:
  using Mask = uint64_t;
  static constexpr int kSlots = 64;
  // Both ends share a word, so that they change together. Units of 64 MiB reach past 57 address bits.
  static constexpr int kUnitBits = 26;
  static uint64_t pack(Range range) {
    const auto unit = [](uint64_t address) {
      return std::min<uint64_t>(address >> kUnitBits, UINT32_MAX - 1);
    };
    return unit(range.begin) << 32 | (unit(range.end - 1) + 1);
  }
  static Range unpack(uint64_t packed) {
    return {(packed >> 32) << kUnitBits, (packed & UINT32_MAX) << kUnitBits};
  }

  std::atomic<Mask> taken_;
  std::atomic<Mask> ready_;
  std::array<std::atomic<uint64_t>, static_cast<size_t>(Effect::unmap) + 1> overflows_;
  std::array<Change, kSlots> slots_;
};

}  // namespace pindown::detail
