// A registration, and a request for one.
#pragma once

#include <pindown/pindown.h>

#include <array>
#include <boost/intrusive/list.hpp>

#include "rcache/interval_tree.hpp"

namespace pindown::detail {

inline constexpr unsigned kRights = PINDOWN_ACCESS_LOCAL_WRITE | PINDOWN_ACCESS_REMOTE_WRITE |
                                    PINDOWN_ACCESS_REMOTE_READ | PINDOWN_ACCESS_REMOTE_ATOMIC |
                                    PINDOWN_ACCESS_MW_BIND;

// Whether what was granted has all the rights that are wanted, and the same modes.
inline bool grants(uint64_t granted, unsigned wanted) { return (wanted | (granted & kRights)) == granted; }

// What to register.
struct Shape {
  Range range;
  uint64_t delta = 0;  // iova - addr
  unsigned access = 0;

  [[nodiscard]] bool serves(const Shape& other) const {
    return range.contains(other.range) && delta == other.delta && grants(access, other.access);
  }
  [[nodiscard]] size_t pinned_bytes() const { return pages_of(range.begin, range.size()).size(); }
};

struct Request {
  const void* address = nullptr;
  size_t length = 0;
  uint64_t delta = 0;
  unsigned access = 0;
  bool exact = false;
  Range bounds = kAllAddresses;  // merging stays within these
};

struct Region;

// The part of a region that a hit reads, and what the C API's pindown_region points to. Offers lie packed
// together, apart from the rest, because with many regions a hit's time is that of its cache misses.
struct alignas(32) Offer {
  static constexpr int32_t kWithdrawn = -1;  // as 64 bits, it grants no request
  static constexpr int kUnitBits = 12;

  // Pairs with the store in Cache::keep, which publishes the region's other fields.
  [[nodiscard]] bool grants(unsigned wanted) const {
    return detail::grants(int64_t{access.load(std::memory_order_acquire)}, wanted);
  }
  [[nodiscard]] bool withdrawn() const { return access.load(std::memory_order_relaxed) == kWithdrawn; }
  [[nodiscard]] Region& region() const;

  std::atomic<int32_t> access{kWithdrawn};
  Relaxed<uint32_t> units;  // from `begin`, that a hit may have at an iova equal to the address
  Relaxed<uintptr_t> begin;
  void* handle = nullptr;
  uint32_t id = 0;  // of this slot, for good
  uint32_t lkey = 0;
};

// Slots are reused, and not freed before their cache is, so a hit may look at one in any state.
struct Region : IntervalNode {
  enum class State : uint8_t {
    unused,   // in the pool, or on its way there
    pending,  // being pinned, and in the tree, so that a change finds it
    passing,  // being pinned, and not to be kept
    live,     // in the tree, the table and the clock
    dead,     // gets no hits, and waits for its holders
  };

  [[nodiscard]] Shape shape() const { return {range(), delta, access}; }

  State state = State::unused;
  bool inherited = false;     // the pin is the parent process's
  uint8_t lives = 0;          // passes of the clock hand that it survives
  uint32_t locked_holds = 0;  // those counted under the lock; wraps, as holds may end in a lane
  uint32_t hits_seen = 0;     // by the clock hand
  uint32_t rkey = 0;
  unsigned access = 0;
  Relaxed<uint64_t> delta;
  Offer* offer = nullptr;
  boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> link;
  Region* next_free = nullptr;
};

// Regions are made in blocks, whose alignment leads from an offer to its region.
struct alignas(4096) RegionBlock {
  static constexpr size_t kSlots = 4096 / sizeof(Offer);
  std::array<Offer, kSlots> offers;
  std::array<Region, kSlots> regions;
};

inline Region& Offer::region() const {
  const auto at = reinterpret_cast<uintptr_t>(this);
  const uintptr_t offset = at % alignof(RegionBlock);
  return reinterpret_cast<RegionBlock*>(at - offset)->regions[offset / sizeof(Offer)];
}

using RegionList =
    boost::intrusive::list<Region,
                           boost::intrusive::member_hook<Region, decltype(Region::link), &Region::link>>;

}  // namespace pindown::detail
