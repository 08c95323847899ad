// A radix table from an address to the region that most likely serves it. An entry is only a hint: the
// reader checks the region, and a wrong or missing hint sends it to the tree.
#pragma once

#include <array>

#include "base/arena.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

// An entry stands for 1 GiB, 2 MiB, 16 KiB or 4 KiB, whatever the page size. It splits only when two regions
// want different parts of it, so neither a huge region nor a lone one costs anything for each page.
class PageTable {
 public:
  explicit PageTable(Arena& arena) : arena_(arena) {}

  // An offer, with its id in the same word. A hit can then fetch the offer and its tally at once.
  struct Hint {
    // Offers are aligned to 32 bytes and lie below 2^48, and bit 0 marks a node. That leaves 20 bits.
    static constexpr int kIdBits = 20;
    static_assert(sizeof(uintptr_t) == 8);
    static Hint of(const Offer& offer) {
      return {reinterpret_cast<uintptr_t>(&offer) >> 4 | uintptr_t{offer.id} << (64 - kIdBits)};
    }
    [[nodiscard]] Offer* offer() const { return reinterpret_cast<Offer*>(word << kIdBits >> (kIdBits - 4)); }
    [[nodiscard]] uint32_t id() const { return word >> (64 - kIdBits); }
    uintptr_t word;
  };

  // Needs no lock. The loads pair with the stores in `set`.
  [[nodiscard]] Hint find(uintptr_t address) const noexcept {
    uintptr_t entry = root_[index_at<0>(address)].load(std::memory_order_acquire);
    if (is_node(entry)) [[likely]]
      entry = descend<1>(entry, address);
    if (is_node(entry)) [[likely]]
      entry = descend<2>(entry, address);
    if (is_node(entry)) [[unlikely]]
      entry = descend<3>(entry, address);
    return Hint{entry};
  }

  // Callers of these take turns. `part` limits which entries are visited.
  void publish(const Region& region, Range part) noexcept {
    if (has_room_for(region)) publish(root(), region, part);
  }
  void withdraw(const Region& region) noexcept {
    if (has_room_for(region)) withdraw(root(), region, region.range());
  }

 private:
  using Entry = std::atomic<uintptr_t>;
  // Addresses 4 TiB apart share an entry of the root.
  static constexpr std::array kShift{30, 21, 14, 12};
  static constexpr std::array<size_t, 4> kEntries{4096, 512, 128, 4};

  // Its entries follow it.
  struct Node {
    size_t used;
    Node* next_free;
    Entry* entries() { return reinterpret_cast<Entry*>(this + 1); }
  };
  struct Level {
    size_t depth;
    Entry* entries;
    size_t& used;
    [[nodiscard]] Level below(Node& node) const { return {depth + 1, node.entries(), node.used}; }
  };

  static size_t index(size_t depth, uintptr_t address) {
    return (address >> kShift[depth]) & (kEntries[depth] - 1);
  }
  // Regions beyond the first million are found through the tree alone.
  static bool has_room_for(const Region& region) { return region.offer->id >> Hint::kIdBits == 0; }
  static bool is_node(uintptr_t entry) { return (entry & 1) != 0; }
  static Node& node(uintptr_t entry) { return *reinterpret_cast<Node*>(entry - 1); }
  // As index, with constants that the compiler cannot leave in memory.
  template <size_t depth, int shift = kShift[depth], size_t entries = kEntries[depth]>
  static size_t index_at(uintptr_t address) {
    return (address >> shift) % entries;
  }
  template <size_t depth>
  static uintptr_t descend(uintptr_t entry, uintptr_t address) {
    return node(entry).entries()[index_at<depth>(address)].load(std::memory_order_acquire);
  }
  static void set(const Level& level, Entry& entry, uintptr_t value);
  template <typename Visit>
  static void for_each_entry(const Level& level, Range part, Visit visit);

  Level root() { return {0, root_.data(), root_used_}; }
  Node* new_node(size_t depth) noexcept;
  void publish(const Level& level, const Region& region, Range part) noexcept;
  void withdraw(const Level& level, const Region& region, Range part) noexcept;

  std::array<Entry, kEntries[0]> root_;
  size_t root_used_ = 0;
  std::array<Node*, kEntries.size()>
      free_nodes_{};  // by depth, so that a late reader finds the size it expects
  Arena& arena_;
};

}  // namespace pindown::detail
