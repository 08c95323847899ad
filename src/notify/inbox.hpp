// Changes from sources that may not wait for the dispatcher's lock. Its next holder delivers them.
#pragma once

#include "notify/change_slots.hpp"

namespace pindown::detail {

// Changes that find no free slot widen one coarse range, so none is lost.
class Inbox {
 public:
  void push(const Change& change) noexcept {
    if (slots_.put(change) != 0) return;
    uint64_t packed = overflow_.load();
    while (!overflow_.compare_exchange_weak(packed, pack(unpack(packed).hull(change.range)))) {
    }
  }

  [[nodiscard]] bool half_full() const noexcept { return slots_.size() >= ChangeSlots::kSlots / 2; }

  // Not thread-safe, but it may run beside push.
  template <typename Visit>
  void drain(Visit visit) {
    if (const ChangeSlots::Mask visited = slots_.for_each(visit)) slots_.clear(visited);
    if (overflow_.load() != 0) visit(Change{unpack(overflow_.exchange(0)), Effect::unknown, true});
  }

 private:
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

  ChangeSlots slots_;
  std::atomic<uint64_t> overflow_;
};

}  // namespace pindown::detail
