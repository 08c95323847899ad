#include "rcache/page_table.hpp"

namespace pindown::detail {

PageTable::Level PageTable::below(const Level& level, Node& node) {
  return {node.entries.data(), kEntries, node.used, level.shift == kRootShift ? kMiddleShift : kLeafShift};
}

void PageTable::set(const Level& level, Entry& entry, uintptr_t value) {
  if (entry.load(std::memory_order_relaxed) == 0) ++level.used;
  if (value == 0) --level.used;
  entry.store(value, std::memory_order_release);
}

template <typename Visit>
void PageTable::for_each_entry(const Level& level, Range part, Visit visit) {
  for (uintptr_t index = part.begin >> level.shift; index <= (part.end - 1) >> level.shift; ++index) {
    Entry& entry = level.entries[index & (level.count - 1)];
    visit(entry, entry.load(std::memory_order_relaxed), Range{index << level.shift, (index + 1) << level.shift});
  }
}

void PageTable::publish(const Level& level, Region& region, Range part) noexcept {
  for_each_entry(level, part, [&](Entry& entry, uintptr_t value, Range span) {
    if (is_node(value)) {
      publish(below(level, node(value)), region, part.intersection(span));
      return;
    }
    auto* rival = reinterpret_cast<Region*>(value);
    if (rival == &region || (rival != nullptr && !rival->range().overlaps(span))) return;
    if (rival == nullptr || (rival->range().contains(span) && region.range().contains(span))) {
      // Hits look up their first byte, so the region that reaches furthest serves most of them.
      if (rival == nullptr || region.end >= rival->end) set(level, entry, reinterpret_cast<uintptr_t>(&region));
    } else if (Node* split = pool_below(level).take()) {
      publish(below(level, *split), *rival, rival->range().intersection(span));
      publish(below(level, *split), region, region.range().intersection(span));
      set(level, entry, reinterpret_cast<uintptr_t>(split) + 1);
    }
  });
}

void PageTable::withdraw(const Level& level, const Region& region, Range part) noexcept {
  for_each_entry(level, part, [&](Entry& entry, uintptr_t value, Range span) {
    if (value == reinterpret_cast<uintptr_t>(&region)) set(level, entry, 0);
    if (!is_node(value)) return;
    withdraw(below(level, node(value)), region, part.intersection(span));
    if (node(value).used > 0) return;
    set(level, entry, 0);
    pool_below(level).give(&node(value));
  });
}

}  // namespace pindown::detail
