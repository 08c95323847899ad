// A registration.
#pragma once

#include <boost/intrusive/list.hpp>

#include "rcache/interval_tree.hpp"
#include "rcache/offer.hpp"

namespace pindown::detail {

// Regions are reused, and not freed before their cache is, so a hit may look at one in any state.
struct Region : IntervalNode {
  enum class State : uint8_t {
    unused,   // in the pool, or on its way there
    pending,  // being pinned, and in the tree, so that a change finds it
    passing,  // being pinned, and not to be kept
    live,     // in the tree, the table and the clock
    dead,     // gets no hits, and waits for its holders
  };

  [[nodiscard]] Shape shape() const { return {range(), delta, access}; }
  // Of a region that the caller does not hold, the answer may be out of date.
  [[nodiscard]] bool serves(const Use& use) const {
    if (offer->withdrawn() || use.delta != delta || !grants(access, use.access)) return false;
    const Range own = range();
    return use.within(own.end, own.size());
  }

  State state = State::unused;
  bool inherited = false;     // the pin is the parent process's
  uint8_t lives = 0;          // passes of the clock hand that it survives
  uint32_t locked_holds = 0;  // those counted under the lock; wraps, as holds may end in a lane
  uint32_t hits_seen = 0;     // by the clock hand
  Relaxed<unsigned> access;
  Relaxed<uint64_t> delta;
  Offer* offer = nullptr;
  boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> link;
  Region* next_free = nullptr;
};

using RegionList =
    boost::intrusive::list<Region,
                           boost::intrusive::member_hook<Region, decltype(Region::link), &Region::link>>;

}  // namespace pindown::detail
