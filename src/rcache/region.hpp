// The cache's record of one registration. docs/architecture.md has a picture of its states.
#pragma once

#include <boost/intrusive/list.hpp>
#include <cassert>

#include "base/interval_tree.hpp"
#include "rcache/budget/amount.hpp"
#include "rcache/region_extras.hpp"

namespace pindown::detail {

// Records are reused, and not freed before their cache is, so a hit may look at one in any state. The tree
// node's range is the pages that are pinned.
struct Region : IntervalNode {
  enum class State : uint8_t {
    free,              // in the pool
    pinning,           // being pinned, and in the tree, so that a change to its pages finds it
    pinning_uncached,  // being pinned for one caller, and not to be cached
    cached,            // serves hits
    retired,           // serves no more hits, and waits for its last reference
    unpinning,         // with the backend, to be unpinned
  };
  static constexpr bool may_follow(State from, State to) {
    using enum State;
    switch (from) {
      case free:
        return to == pinning_uncached;
      case pinning:
        return to == cached || to == pinning_uncached;
      case pinning_uncached:
        return to == pinning || to == retired || to == free;
      case cached:
        return to == retired;
      case retired:
        return to == unpinning;
      default:
        return to == free;
    }
  }
  void become(State next) noexcept {
    assert(may_follow(state, next));
    state = next;
  }

  [[nodiscard]] RegionSpec spec() const {
    return {{begin + skipped_head, end - skipped_tail}, iova_offset, access};
  }
  void set_spec(const RegionSpec& spec) noexcept {
    const Range pages = spec.pages();
    begin = pages.begin;
    end = pages.end;
    skipped_head = static_cast<uint16_t>(spec.bytes.begin - pages.begin);
    skipped_tail = static_cast<uint16_t>(pages.end - spec.bytes.end);
    iova_offset = spec.iova_offset;
    access = spec.access;
  }
  // Without a reference to the region, the answer may be out of date.
  [[nodiscard]] bool serves(const Transfer& transfer) const {
    if (entry->closed() || transfer.iova_offset != iova_offset || !grants(access, transfer.access))
      return false;
    const Range bytes = spec().bytes;
    return transfer.within(bytes.end, bytes.size());
  }

  // A small hold would keep all of a bulky region pinned, so it gets a region of its own.
  [[nodiscard]] bool declines(const Transfer& transfer) const {
    return has(kBulky) && transfer.length < range().size() / 8;
  }

  enum Trait : uint8_t {
    kNeedsProbe = 1,  // its memory is shared
    kBulky = 2,       // it has much of the room that there is
    kOnDevice = 4,
    kWasKept = 8,
    kInOneSlot = 16,  // of a space, so hits find it by guest address
  };
  [[nodiscard]] bool has(uint8_t any) const { return (traits & any) != 0; }
  // Whether it has ended for a cause that concerns its holders, and not just for the cache's own reasons.
  [[nodiscard]] bool is_revoked() const {
    return end_cause == PINDOWN_END_CHANGED || end_cause == PINDOWN_END_FLUSHED;
  }
  // The largest transfer that it serves, as a hit would ask for it.
  [[nodiscard]] Transfer whole() const {
    const Range bytes = spec().bytes;
    const Transfer transfer{bytes.begin, bytes.size(), iova_offset, access};
    return has(kInOneSlot) ? transfer.by_guest_address() : transfer;
  }
  // Null for the host's memory.
  [[nodiscard]] DeviceMemory* device() const { return has(kOnDevice) ? extras.load()->device : nullptr; }
  // What it counts for in the budget.
  [[nodiscard]] Amount charge() const {
    return {range().size() * charged_pins + extra_pages * page_size(), 1};
  }

  State state = State::free;
  bool inherited : 1 = false;    // the pin is the parent process's
  bool over_budget : 1 = false;  // it is cached only while it is held
  bool end_announced : 1 = false;
  bool overlapped : 1 = false;  // it has shared pages with another that has its iova offset
  bool is_leaked : 1 = false;   // it has so many references that they are no longer counted
  uint8_t end_cause : 3 = 0;    // a pindown_end_cause, or 0
  bool is_in_ended_index = false;
  Relaxed<uint8_t> traits;
  uint8_t charged_pins = 0;  // one for each domain, but none of device memory or on demand

  // The eviction policy's.
  uint8_t list = 0;
  bool is_hot = false;
  bool was_hit = false;
  uint32_t seen_at = 0;  // the time of its miss, or at which a hand last found it hot and hit
  uint32_t hits_seen = 0;

  // The HitTally's.
  bool saves_stale_hits = false;  // a stock cache would serve them from old pages
  uint32_t request_pages = 0;     // 0 unless it is tallied
  uint32_t hits_tallied = 0;

  // References that were counted under the lock. It wraps, as a thread may release one on its own counter.
  uint32_t locked_references = 0;
  uint32_t locked_hits = 0;
  uint32_t extra_pages = 0;  // that the kernel has charged, for the rest of its huge pages
  // Bytes of the first page, and of the last, that are not registered.
  Relaxed<uint16_t> skipped_head;
  Relaxed<uint16_t> skipped_tail;
  Relaxed<unsigned> access;
  Relaxed<uint64_t> iova_offset;
  LookupEntry* entry = nullptr;
  std::atomic<RegionExtras*> extras = nullptr;

  // A region is on one list at most: the pool's, the eviction policy's or retirement's.
  boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> link;
};

using RegionList =
    boost::intrusive::list<Region,
                           boost::intrusive::member_hook<Region, decltype(Region::link), &Region::link>>;

}  // namespace pindown::detail
