// What the plugins record beyond the library's statistics: how each stack is served, and what the stacks' own
// caches do under our monitor. Nothing here throws.
#pragma once

#include <pindown/pindown.h>

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "base/relaxed.hpp"
#include "plugin/entries.h"

namespace pindown::job {

struct Way {
  std::string name;  // plugin, guard, component, import, beneath, kdreg2, or stock
  std::string why;   // of anything but the first choice
};
// A later call for the same stack replaces this one.
PINDOWN_EXPORT void note_way(std::string_view stack, std::string_view way,
                             std::string_view why = "") noexcept;
// Notes that the stack is left as it is, and says so once.
PINDOWN_EXPORT void keep_out_of(std::string_view stack, std::string_view why) noexcept;

// These are for a stack's own cache.
PINDOWN_EXPORT void count(uint64_t pindown_stats::*counter, int64_t change = 1) noexcept;
PINDOWN_EXPORT void count_miss(uint64_t bytes) noexcept;
PINDOWN_EXPORT void count_uncached(std::string_view reason, uint64_t bytes) noexcept;
PINDOWN_EXPORT void note_monitor(unsigned kind) noexcept;
// A counter of hits that the calling thread has to itself, unless there are more than 64 threads.
PINDOWN_EXPORT detail::Relaxed<uint64_t>& hit_counter() noexcept;

// Call at each registration. It warns once if those that were not kept have become costly.
PINDOWN_EXPORT void watch_costs() noexcept;

struct Uncached {
  uint64_t count = 0;
  uint64_t bytes = 0;
};
// The library's statistics are summed in.
struct Record {
  pindown_stats stats{};
  std::map<std::string, Way> ways;
  std::map<std::string, Uncached> uncached;
  std::string latest_reason;
};
Record current_record();

}  // namespace pindown::job
