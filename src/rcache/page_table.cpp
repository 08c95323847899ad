#include "rcache/page_table.hpp"

#include <utility>

namespace pindown::detail {
namespace {

constexpr size_t kStep = size_t{64} << 10;  // a multiple of every page size

// The most is enough for 250 GiB of crowded addresses. When the nodes run out, hits find some regions through
// the tree.
size_t node_bytes_for(size_t regions) {
  constexpr size_t kBytesForARegion = 128;
  constexpr size_t kMost = size_t{64} << 20;
  return std::min((regions * kBytesForARegion / kStep + 1) * kStep, kMost);
}

}  // namespace

PageTable::PageTable(LookupEntry* entries, size_t expected_regions)
    : lookup_entries_(entries), nodes_(node_bytes_for(expected_regions), kStep) {}

void PageTable::set(const Level& level, Entry& entry, Value value) {
  if (entry.load(std::memory_order_relaxed) == 0) ++level.used;
  if (value == 0) --level.used;
  entry.store(static_cast<int32_t>(value), std::memory_order_release);
}

template <typename Visit>
void PageTable::for_each_entry(const Level& level, Range part, Visit visit) {
  const uintptr_t size = uintptr_t{1} << kShift[level.depth];
  for (uintptr_t at = part.begin & ~(size - 1); at < part.end; at += size) {
    Entry& entry = level.entries[index(level.depth, at)];
    visit(entry, entry.load(std::memory_order_relaxed), Range{at, at + size});
  }
}

// 0 if there is no memory.
PageTable::Value PageTable::new_node(size_t depth) noexcept {
  if (int32_t& reused = free_nodes_[depth]; reused != 0) return std::exchange(reused, node(reused).next_free);
  const size_t entries_at = node_bytes_used_ + sizeof(Node);
  const size_t end = entries_at + kEntries[depth] * sizeof(Entry);
  const size_t open = (node_bytes_used_ + kStep - 1) / kStep * kStep;
  if (end > open && !nodes_.open(open, kStep)) return 0;
  node_bytes_used_ = end;
  return -static_cast<Value>((nodes_.range().size() - entries_at) / sizeof(Entry));
}

void PageTable::add(const Level& level, const Region& region, Range part) noexcept {
  const Value own = region.entry - lookup_entries_;
  for_each_entry(level, part, [&](Entry& entry, Value value, Range span) {
    if (value == own) return;
    if (value == 0) return set(level, entry, own);
    if (is_node(value)) return add(below(level, value), region, part.intersection(span));
    const Region& rival = lookup_entries_[value].region();
    if (!rival.range().overlaps(span)) return;
    // At the last level both always contain the span.
    if (rival.range().contains(span) && region.range().contains(span)) {
      // Hits look up their first byte, so the region that reaches furthest serves most of them.
      if (region.end >= rival.end) set(level, entry, own);
    } else if (const Value split = new_node(level.depth + 1)) {
      add(below(level, split), rival, rival.range().intersection(span));
      add(below(level, split), region, region.range().intersection(span));
      set(level, entry, split);
    }
  });
}

void PageTable::remove(const Level& level, const Region& region, Range part) noexcept {
  for_each_entry(level, part, [&](Entry& entry, Value value, Range span) {
    if (value == region.entry - lookup_entries_) set(level, entry, 0);
    if (!is_node(value)) return;
    Node& child = node(value);
    remove(below(level, value), region, part.intersection(span));
    if (child.used > 0) return;
    set(level, entry, 0);
    child.next_free = std::exchange(free_nodes_[level.depth + 1], static_cast<int32_t>(value));
  });
}

}  // namespace pindown::detail
