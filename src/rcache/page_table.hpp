// A radix table from an address to the region that most likely serves it. An entry is only a hint: the
// reader checks the region, and a wrong or missing hint sends it to the tree.
#pragma once

#include <array>

#include "base/reservation.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

// An entry stands for 1 GiB, 2 MiB, 16 KiB or 4 KiB, whatever the page size. It splits only when two regions
// want different parts of it, so neither a huge region nor a lone one costs anything for each page.
class PageTable {
 public:
  PageTable(LookupEntry* entries, size_t expected_regions);

  // The first lookup entry if there is no hint. Needs no lock. The loads pair with the stores in `set`.
  [[nodiscard]] LookupEntry& find(uintptr_t address) const noexcept {
    Value entry = root_[index_at<0>(address)].load(std::memory_order_acquire);
    if (is_node(entry)) [[likely]] {
      const Entry* const nodes = nodes_end();
      entry = nodes[entry + index_at<1>(address)].load(std::memory_order_acquire);
      if (is_node(entry)) [[likely]]
        entry = nodes[entry + index_at<2>(address)].load(std::memory_order_acquire);
      if (is_node(entry)) [[unlikely]]
        entry = nodes[entry + index_at<3>(address)].load(std::memory_order_acquire);
    }
    return lookup_entries_[entry];
  }

  // These two are not thread-safe. `part` limits which entries are visited.
  void add(const Region& region, Range part) noexcept { add(root(), region, part); }
  void remove(const Region& region) noexcept { remove(root(), region, region.range()); }

 private:
  // A lookup entry's index, or if it is negative, the place of a node's entries, counted from nodes_end.
  // Small entries keep the table in the processor's cache.
  using Entry = std::atomic<int32_t>;
  using Value = ptrdiff_t;
  // Addresses 4 TiB apart share an entry of the root.
  static constexpr std::array kShift{30, 21, 14, 12};
  static constexpr std::array<size_t, 4> kEntries{4096, 512, 128, 4};

  // It lies just before its entries.
  struct Node {
    uint32_t used;
    int32_t next_free;
  };
  struct Level {
    size_t depth;
    Entry* entries;
    uint32_t& used;
  };

  static size_t index(size_t depth, uintptr_t address) {
    return (address >> kShift[depth]) & (kEntries[depth] - 1);
  }
  // As index, with constants that the compiler cannot leave in memory.
  template <size_t depth, int shift = kShift[depth], size_t entries = kEntries[depth]>
  static Value index_at(uintptr_t address) {
    return static_cast<Value>((address >> shift) % entries);
  }
  static bool is_node(Value entry) { return entry < 0; }
  [[nodiscard]] Entry* nodes_end() const { return reinterpret_cast<Entry*>(nodes_.range().end); }
  [[nodiscard]] Node& node(Value entry) const { return reinterpret_cast<Node*>(nodes_end() + entry)[-1]; }
  [[nodiscard]] Level below(const Level& level, Value entry) const {
    return {level.depth + 1, nodes_end() + entry, node(entry).used};
  }
  static void set(const Level& level, Entry& entry, Value value);
  template <typename Visit>
  static void for_each_entry(const Level& level, Range part, Visit visit);

  Level root() { return {0, root_.data(), root_used_}; }
  Value new_node(size_t depth) noexcept;
  void add(const Level& level, const Region& region, Range part) noexcept;
  void remove(const Level& level, const Region& region, Range part) noexcept;

  LookupEntry* const lookup_entries_;
  Reservation nodes_;
  std::array<Entry, kEntries[0]> root_{};
  uint32_t root_used_ = 0;
  size_t node_bytes_used_ = 0;
  // By depth, so that a late reader finds the size it expects.
  std::array<int32_t, kEntries.size()> free_nodes_{};
};

}  // namespace pindown::detail
