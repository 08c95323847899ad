// Every way we know in which the pages behind an address can change.
#pragma once

#include <span>

#include "check/trial.hpp"

namespace pindown::check {

struct PageChange {
  enum Traits : unsigned {
    kRaw = 1,        // bypasses libc
    kNoEvent = 2,    // the userfaultfd reports nothing
    kRace = 4,       // another thread reuses the address at once
    kShared = 8,     // the memory is shared and has no file, so only the module keeps it
    kHarmless = 16,  // the kernel leaves pinned pages in place, so no cache goes stale
    kFile = 32,      // the memory is a file's, so a monitor with no hooks does not keep it
    kByTrial = 64,   // whether it is kept depends on the kernel or the file system
    kStatic = 128,   // the program's own data, which needs hooks before Linux 6.7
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
