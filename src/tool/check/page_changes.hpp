// Every way we know in which the pages behind an address can change.
#pragma once

#include <span>

#include "tool/check/trial.hpp"

namespace pindown::check {

struct PageChange {
  enum Traits : unsigned {
    kGenerated = 1,        // made by code that no hook can see
    kNoEvent = 2,          // a userfaultfd reports nothing
    kDiscard = 4,          // a userfaultfd reports its start, and not its end
    kHarmless = 8,         // the kernel leaves pinned pages in place, so no cache goes stale
    kShared = 16,          // the memory is shared or a file's, so it needs a witness
    kUnarmable = 32,       // the backstop does not take the memory
    kLeavesASegment = 64,  // nor what the change leaves there
    kHugetlb = 128,        // the backstop takes the memory only from Linux 5.19
  };

  const char* name;
  unsigned traits;
  void (*make)(Trial&);

  [[nodiscard]] bool is(unsigned all) const { return (traits & all) == all; }
  // The blind spots that docs/freshness.md lists.
  [[nodiscard]] bool may_go_unseen_by(pindown_monitor_kind monitor) const;
};

std::span<const PageChange> page_changes();

}  // namespace pindown::check
