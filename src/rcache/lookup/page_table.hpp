// A radix table from a key to the region that most likely serves it. An entry is only a hint: the reader
// checks the region, and a wrong or missing hint sends it to the tree. <pindown/inline.h> has the reader.
//
// The key is the address plus a hash of the iova offset and the modes, so one buffer can have a hint for
// each. In a guest's space it is the guest's address, so a hit needs no translation.
#pragma once

#include <array>

#include "base/reservation.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

// An entry stands for 1 GiB, 2 MiB, 16 KiB or 4 KiB, whatever the page size. It splits only when two regions
// want different parts of it, so neither a huge region nor a lone one costs anything for each page.
class PageTable {
 public:
  PageTable(pindown_inline_cache& shared, LookupEntry* entries, size_t expected_regions);

  // The first lookup entry if there is no hint. Needs no lock.
  [[nodiscard]] LookupEntry& find(const Transfer& transfer) const noexcept {
    return entry_at(static_cast<Value>(pindown_inline_hint(&shared_, transfer.key())));
  }

  // These two are not thread-safe. `part` is of the region's pages, and limits which entries are visited.
  void add(const Region& region, Range part) noexcept;
  void remove(const Region& region) noexcept;

 private:
  // A lookup entry's offset in bytes, or if it is negative, the place of a node's entries, counted from
  // nodes_end. Small entries keep the table in the processor's cache.
  using Entry = int32_t;
  using Value = ptrdiff_t;
  static constexpr std::array<int, 4> kShift{PINDOWN_INLINE_1G, PINDOWN_INLINE_2M, PINDOWN_INLINE_16K,
                                             PINDOWN_INLINE_4K};
  static constexpr std::array<size_t, 4> kEntries{4096, 512, 128, 4};
  static constexpr size_t kLast = kEntries.size() - 1;
  // Keys that are this far apart are the same to the table.
  static constexpr uintptr_t kPeriod = kEntries[0] << kShift[0];

  // It lies just before its entries.
  struct Node {
    uint32_t used;
    int32_t next_free;
  };
  template <size_t depth>
  struct Level {
    Entry* entries;
    uint32_t& used;
  };

  static Range keys_of(const Region& region) noexcept;
  static Range keys_near(const Region& region, Range span) noexcept;
  [[nodiscard]] LookupEntry& entry_at(Value offset) const {
    return *reinterpret_cast<LookupEntry*>(shared_.entries + offset);
  }
  [[nodiscard]] Value hint_for(const Region& region) const {
    return reinterpret_cast<char*>(region.entry) - shared_.entries;
  }
  static bool is_node(Value entry) { return entry < 0; }
  [[nodiscard]] Entry* nodes_end() const { return reinterpret_cast<Entry*>(nodes_.range().end); }
  [[nodiscard]] Node& node(Value entry) const { return reinterpret_cast<Node*>(nodes_end() + entry)[-1]; }
  template <size_t depth>
  [[nodiscard]] Level<depth> level_of(Value entry) const {
    return {nodes_end() + entry, node(entry).used};
  }
  static void set(uint32_t& used, Entry& entry, Value value);
  template <size_t depth, typename Visit>
  static void for_each_entry(Level<depth> level, Range part, Visit visit);

  Level<0> root() { return {shared_.root, root_used_}; }
  Value new_node(size_t depth) noexcept;
  template <size_t depth>
  void add(Level<depth> level, const Region& region, Range keys, Range part) noexcept;
  template <size_t depth>
  void remove(Level<depth> level, const Region& region, Range part) noexcept;

  pindown_inline_cache& shared_;
  Reservation nodes_;
  uint32_t root_used_ = 0;
  size_t node_bytes_used_ = 0;
  // By depth, so that a late reader finds the size it expects.
  std::array<int32_t, kEntries.size()> free_nodes_{};
};

}  // namespace pindown::detail
