#include "rcache/lookup/page_table.hpp"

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

PageTable::PageTable(pindown_inline_cache& shared, LookupEntry* entries, size_t expected_regions)
    : shared_(shared), nodes_(node_bytes_for(expected_regions), kStep) {
  shared.entries = reinterpret_cast<char*>(entries);
  shared.nodes = nodes_end();
}

// They begin in the second period, so that a move by one period cannot wrap.
Range PageTable::keys_of(const Region& region) noexcept {
  const uintptr_t begin = (region.whole().key() - region.skipped_head) % kPeriod + kPeriod;
  return {begin, begin + std::min<uintptr_t>(region.range().size(), kPeriod)};
}

// The first copy of the keys that ends within the span, or after it.
Range PageTable::keys_near(const Region& region, Range span) noexcept {
  const Range keys = keys_of(region);
  const uintptr_t shift = (keys.end - 1 - span.begin) & ~(kPeriod - 1);
  return {keys.begin - shift, keys.end - shift};
}

// The store pairs with the loads in pindown_inline_hint.
void PageTable::set(uint32_t& used, Entry& entry, Value value) {
  if (entry == 0) ++used;
  if (value == 0) --used;
  __atomic_store_n(&entry, static_cast<Entry>(value), __ATOMIC_RELEASE);
}

template <size_t depth, typename Visit>
[[gnu::always_inline]] inline void PageTable::for_each_entry(Level<depth> level, Range part, Visit visit) {
  constexpr int shift = kShift[depth];
  constexpr uintptr_t size = uintptr_t{1} << shift;
  for (uintptr_t at = part.begin & ~(size - 1); at < part.end; at += size) {
    Entry& entry = level.entries[(at >> shift) & (kEntries[depth] - 1)];
    visit(entry, entry, Range{at, at + size});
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

template <size_t depth>
void PageTable::add(Level<depth> level, const Region& region, Range keys, Range part) noexcept {
  const Value own = hint_for(region);
  for_each_entry(level, part, [&](Entry& entry, Value value, Range span) {
    if (value == own) return;
    if (value == 0) return set(level.used, entry, own);
    if constexpr (depth < kLast) {
      if (is_node(value)) return add(level_of<depth + 1>(value), region, keys, part.intersection(span));
    }
    const Region& rival = entry_at(value).region();
    const Range rivals_keys = keys_near(rival, span);
    // At the last level both always contain the span.
    if (rivals_keys.contains(span) && keys.contains(span)) {
      // Hits look up their first byte, so the region that reaches furthest serves most of them. A bulky
      // one would decline most.
      const bool is_bulky = region.has(Region::kBulky);
      if (is_bulky == rival.has(Region::kBulky) ? keys.end >= rivals_keys.end : !is_bulky)
        set(level.used, entry, own);
    } else if constexpr (depth < kLast) {
      const Value split = new_node(depth + 1);
      if (split == 0) return;
      add(level_of<depth + 1>(split), rival, rivals_keys, rivals_keys.intersection(span));
      add(level_of<depth + 1>(split), region, keys, keys.intersection(span));
      set(level.used, entry, split);
    }
  });
}

template <size_t depth>
void PageTable::remove(Level<depth> level, const Region& region, Range part) noexcept {
  const Value own = hint_for(region);
  for_each_entry(level, part, [&](Entry& entry, Value value, [[maybe_unused]] Range span) {
    if (value == own) set(level.used, entry, 0);
    if constexpr (depth < kLast) {
      if (!is_node(value)) return;
      Node& child = node(value);
      remove(level_of<depth + 1>(value), region, part.intersection(span));
      if (child.used > 0) return;
      set(level.used, entry, 0);
      child.next_free = std::exchange(free_nodes_[depth + 1], static_cast<int32_t>(value));
    }
  });
}

void PageTable::add(const Region& region, Range part) noexcept {
  const Range keys = keys_of(region);
  const uintptr_t shift = keys.begin - region.begin;
  add(root(), region, keys, keys.intersection({part.begin + shift, part.end + shift}));
}

void PageTable::remove(const Region& region) noexcept { remove(root(), region, keys_of(region)); }

}  // namespace pindown::detail
