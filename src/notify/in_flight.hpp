// The ranges that hooked calls are changing at this moment. No watch may begin on them.
#pragma once

#include "notify/change_slots.hpp"

namespace pindown::detail {

class InFlight {
 public:
  using Ticket = ChangeSlots::Mask;

  Ticket enter(Range range) noexcept {
    const Ticket ticket = slots_.put({range});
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
      in_flight.slots_.for_each([&](const Change& change) {
        if (!change.range.empty()) add(change.range);
      });
      if (in_flight.unlisted_.load() != 0) add(kAllAddresses);
    }
    // The part of the range around the address that no call is changing. Empty if one has the address.
    [[nodiscard]] Range unchanging_part(Range range, uintptr_t address) const noexcept {
      for (size_t i = 0; i < size_; ++i) {
        const auto [begin, end] = ends_[i];
        if (begin <= address && address < end) return {};
        range = range.intersection(begin > address ? Range{0, begin} : Range{end, UINTPTR_MAX});
      }
      return range;
    }
    [[nodiscard]] bool overlaps(Range range) const noexcept {
      return unchanging_part(range, range.begin) != range;
    }

   private:
    std::array<std::array<uintptr_t, 2>, ChangeSlots::kSlots + 1> ends_;  // left unset: every miss makes one
    size_t size_ = 0;
  };

 private:
  ChangeSlots slots_;
  std::atomic<unsigned> unlisted_;  // calls that found no free slot, and so may be changing anything
};

}  // namespace pindown::detail
