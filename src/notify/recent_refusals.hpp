// The mappings whose files could not be watched lately. Finding that out is slow, so each is tried again only
// at its 1st, 2nd, 4th, 8th... later use.
#pragma once

#include <array>
#include <bit>

#include "notify/refusal.hpp"

namespace pindown::detail {

// Not thread-safe.
class RecentRefusals {
 public:
  // Null if it is time to try.
  const Refusal* use(Range range) noexcept {
    Entry* entry = find(range);
    return entry == nullptr || std::has_single_bit(++entry->uses) ? nullptr : entry->refusal;
  }
  void add(Range mapping, const Refusal* refusal) noexcept {
    if (Entry* entry = find(mapping)) {
      entry->refusal = refusal;
    } else {
      entries_[next_++ % entries_.size()] = {mapping, refusal};
    }
  }
  void forget(Range range) noexcept {
    while (Entry* entry = find(range)) *entry = {};
  }

 private:
  struct Entry {
    Range mapping;
    const Refusal* refusal = nullptr;
    uint64_t uses = 0;
  };
  Entry* find(Range range) noexcept {
    auto* found =
        std::ranges::find_if(entries_, [&](const Entry& entry) { return entry.mapping.overlaps(range); });
    return found != entries_.end() ? found : nullptr;
  }

  std::array<Entry, 8> entries_;
  size_t next_ = 0;
};

}  // namespace pindown::detail
