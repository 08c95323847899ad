#include "rcache/page_table.hpp"

#include <utility>

namespace pindown::detail {

void PageTable::set(const Level& level, Entry& entry, uintptr_t value) {
  if (entry.load(std::memory_order_relaxed) == 0) ++level.used;
  if (value == 0) --level.used;
  entry.store(value, std::memory_order_release);
}

template <typename Visit>
void PageTable::for_each_entry(const Level& level, Range part, Visit visit) {
  const uintptr_t size = uintptr_t{1} << kShift[level.depth];
  for (uintptr_t at = part.begin & ~(size - 1); at < part.end; at += size) {
    Entry& entry = level.entries[index(level.depth, at)];
    visit(entry, entry.load(std::memory_order_relaxed), Range{at, at + size});
  }
}

PageTable::Node* PageTable::new_node(size_t depth) noexcept {
  if (Node*& reused = free_nodes_[depth]; reused != nullptr) return std::exchange(reused, reused->next_free);
  return static_cast<Node*>(arena_.allocate(sizeof(Node) + kEntries[depth] * sizeof(Entry), alignof(Node)));
}

void PageTable::publish(const Level& level, const Region& region, Range part) noexcept {
  const auto own = Hint::of(*region.offer).word;
  for_each_entry(level, part, [&](Entry& entry, uintptr_t value, Range span) {
    if (value == own) return;
    if (value == 0) return set(level, entry, own);
    if (is_node(value)) return publish(level.below(node(value)), region, part.intersection(span));
    const Region& rival = Hint{value}.offer()->region();
    if (!rival.range().overlaps(span)) return;
    // At the last level both always contain the span.
    if (rival.range().contains(span) && region.range().contains(span)) {
      // Hits look up their first byte, so the region that reaches furthest serves most of them.
      if (region.end >= rival.end) set(level, entry, own);
    } else if (Node* split = new_node(level.depth + 1)) {
      publish(level.below(*split), rival, rival.range().intersection(span));
      publish(level.below(*split), region, region.range().intersection(span));
      set(level, entry, reinterpret_cast<uintptr_t>(split) + 1);
    }
  });
}

void PageTable::withdraw(const Level& level, const Region& region, Range part) noexcept {
  for_each_entry(level, part, [&](Entry& entry, uintptr_t value, Range span) {
    if (value == Hint::of(*region.offer).word) set(level, entry, 0);
    if (!is_node(value)) return;
    Node& child = node(value);
    withdraw(level.below(child), region, part.intersection(span));
    if (child.used > 0) return;
    set(level, entry, 0);
    child.next_free = std::exchange(free_nodes_[level.depth + 1], &child);
  });
}

}  // namespace pindown::detail
