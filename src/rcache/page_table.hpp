// A radix table from an address to the region that most likely serves it. An entry is only a hint: the
// reader checks the region, and a wrong or missing hint sends it to the tree.
#pragma once

#include <array>

#include "base/arena.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

// An entry stands for 1 GiB, 2 MiB or 4 KiB, whatever the page size. It splits only when two regions
// want different parts of it, so neither a huge region nor a lone one costs anything for each page.
class PageTable {
 public:
  explicit PageTable(Arena& arena) : pools_{Pool<Node>(arena), Pool<Node>(arena)} {}

  // Needs no lock. The loads pair with the stores in `set`.
  [[nodiscard]] Region* find(uintptr_t address) const noexcept {
    uintptr_t entry = root_[(address >> kRootShift) % kRootEntries].load(std::memory_order_acquire);
    if (is_node(entry)) {
      entry = node(entry).entries[(address >> kMiddleShift) % kEntries].load(std::memory_order_acquire);
      if (is_node(entry)) {
        entry = node(entry).entries[(address >> kLeafShift) % kEntries].load(std::memory_order_acquire);
      }
    }
    return reinterpret_cast<Region*>(entry);
  }

  // Callers of these take turns. `part` limits which entries are visited.
  void publish(Region& region, Range part) noexcept { publish(root(), region, part); }
  void withdraw(const Region& region) noexcept { withdraw(root(), region, region.range()); }

 private:
  using Entry = std::atomic<uintptr_t>;
  static constexpr int kLeafShift = 12, kMiddleShift = 21, kRootShift = 30;
  static constexpr size_t kEntries = 512;
  static constexpr size_t kRootEntries = 4096;  // addresses 4 TiB apart share one

  struct Node {
    std::array<Entry, kEntries> entries;
    size_t used = 0;
    Node* next_free = nullptr;
  };
  struct Level {
    Entry* entries;
    size_t count;
    size_t& used;
    int shift;
  };

  static bool is_node(uintptr_t entry) { return (entry & 1) != 0; }
  static Node& node(uintptr_t entry) { return *reinterpret_cast<Node*>(entry - 1); }
  static Level below(const Level& level, Node& node);
  static void set(const Level& level, Entry& entry, uintptr_t value);
  template <typename Visit>
  static void for_each_entry(const Level& level, Range part, Visit visit);

  Level root() { return {root_.data(), kRootEntries, root_used_, kRootShift}; }
  // A node keeps its depth when reused, so that a late reader never takes a node for a region.
  Pool<Node>& pool_below(const Level& level) { return pools_[level.shift == kRootShift ? 0 : 1]; }
  void publish(const Level& level, Region& region, Range part) noexcept;
  void withdraw(const Level& level, const Region& region, Range part) noexcept;

  std::array<Entry, kRootEntries> root_;
  size_t root_used_ = 0;
  std::array<Pool<Node>, 2> pools_;
};

}  // namespace pindown::detail
