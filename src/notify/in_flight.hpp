// The ranges that hooked calls are changing at this moment. No watch may begin on them.
#pragma once

#include "notify/change_slots.hpp"

namespace pindown::detail {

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
  std::atomic<unsigned> unlisted_;  // calls that found no free slot, and so may be changing anything
};

}  // namespace pindown::detail
