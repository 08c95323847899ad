// Lock-free tables of changes, for writers that may not wait: hooks, signal handlers and the reader.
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
  Mask put(Change change) noexcept {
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
    ready_ |= bit(index);
    return bit(index);
  }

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
      visit(Change{{slot.begin.load(), slot.end.load()}, slot.effect.load()});
    }
    return ready;
  }

 private:
  struct Slot {
    std::atomic<uintptr_t> begin;
    std::atomic<uintptr_t> end;
    std::atomic<Effect> effect;
  };
  static Mask bit(int index) { return Mask{1} << index; }

  std::atomic<Mask> taken_;
  std::atomic<Mask> ready_;
  std::array<Slot, kSlots> slots_;
};

// Changes that wait for the next holder of the monitor's lock. What does not fit widens one coarse range.
class Inbox {
 public:
  void push(Change change) noexcept {
    if (slots_.put(change) != 0) return;
    uint64_t packed = overflow_.load();
    while (!overflow_.compare_exchange_weak(packed, pack(unpack(packed).hull(change.range)))) {
    }
  }

  // One thread at a time.
  template <typename Visit>
  void drain(Visit visit) {
    if (const ChangeSlots::Mask visited = slots_.for_each(visit)) slots_.clear(visited);
    if (overflow_.load() != 0) visit(Change{unpack(overflow_.exchange(0)), Effect::unmap});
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

// The ranges that hooked calls are changing at this moment.
class InFlight {
 public:
  using Ticket = ChangeSlots::Mask;

  Ticket enter(Change change) noexcept {
    const Ticket ticket = slots_.put(change);
    if (ticket == 0) ++unlisted_;
    return ticket;
  }
  void leave(Ticket ticket) noexcept {
    if (ticket == 0) {
      --unlisted_;
    } else {
      slots_.clear(ticket);
    }
  }

  class Snapshot {
   public:
    explicit Snapshot(const InFlight& in_flight) noexcept {
      const auto add = [this](Range range) { ends_[size_++] = {range.begin, range.end}; };
      in_flight.slots_.for_each([&](Change change) {
        if (!change.range.empty()) add(change.range);
      });
      if (in_flight.unlisted_.load() != 0) add(kAllAddresses);
    }
    template <typename Visit>
    void for_each_overlap(Range range, Visit visit) const {
      for (size_t i = 0; i < size_; ++i) {
        const Range changing{ends_[i][0], ends_[i][1]};
        if (changing.overlaps(range)) visit(changing);
      }
    }
    [[nodiscard]] bool overlaps(Range range) const noexcept {
      bool found = false;
      for_each_overlap(range, [&](Range) { found = true; });
      return found;
    }

   private:
    std::array<std::array<uintptr_t, 2>, ChangeSlots::kSlots + 1> ends_;  // left unset: every miss makes one
    size_t size_ = 0;
  };

 private:
  ChangeSlots slots_;
  std::atomic<unsigned> unlisted_;
};

}  // namespace pindown::detail
