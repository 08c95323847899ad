// What the plugins record beyond the library's statistics: how each stack is served, and what the stacks' own
// caches do under our monitor. Nothing here throws.
#pragma once

#include <pindown/pindown.h>

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "base/range.hpp"
#include "base/relaxed.hpp"
#include "plugin/entries.h"
#include "plugin/job/protection.hpp"
#include "rcache/observer.h"

namespace pindown::job {

struct Way {
  std::string name;  // plugin, guard, component, import, beneath, kdreg2, or stock
  std::string why;   // of anything but the first choice
};
// A later call for the same stack replaces this one. Under PINDOWN_REQUIRE, a stock stack ends the process.
PINDOWN_EXPORT void note_way(std::string_view stack, std::string_view way,
                             std::string_view why = "") noexcept;
// Notes that the stack is stock until it calls us.
PINDOWN_EXPORT void note_awaited(std::string_view stack, std::string_view why) noexcept;
// Notes that the stack is left as it is, and says so once.
PINDOWN_EXPORT void keep_out_of(std::string_view stack, std::string_view why) noexcept;

// These two are for any cache. `cause` is a pindown_end_cause.
void note_registration(uintptr_t address, size_t bytes, uint64_t nanoseconds) noexcept;
void note_deregistration(uintptr_t address, unsigned cause, uint64_t nanoseconds) noexcept;

// These are for a stack's own cache.
void count_pin(uint64_t bytes, int sign) noexcept;
void count_invalidations(uint64_t count) noexcept;
PINDOWN_EXPORT void count_miss(uint64_t bytes) noexcept;
PINDOWN_EXPORT void count_uncached(std::string_view reason, detail::Range bytes) noexcept;
PINDOWN_EXPORT void note_monitor(unsigned kind) noexcept;

struct alignas(128) HitCounter {
  void add(uint64_t region_bytes) noexcept {
    hits = hits + 1;
    bytes = bytes + region_bytes;
  }
  detail::Relaxed<uint64_t> hits;
  detail::Relaxed<uint64_t> bytes;
};
// The calling thread has it to itself, unless there are more than 64 threads.
PINDOWN_EXPORT HitCounter& hit_counter() noexcept;

// Call at each registration. It warns once if those that were not kept have become costly.
PINDOWN_EXPORT void watch_costs() noexcept;

struct Uncached {
  uint64_t count = 0;
  uint64_t bytes = 0;
};
// The library's statistics are summed in.
struct Record {
  [[nodiscard]] Protection protection() const;
  // Only hooks tell whose code has made a change.
  [[nodiscard]] bool knows_origins() const;

  pindown_stats stats{};
  pindown_figures figures{};
  uint64_t nanoseconds = 0;  // of registering and deregistering
  std::map<std::string, Way> ways;
  std::map<std::string, Uncached> uncached;
  std::string latest_reason;
};
Record current_record();

}  // namespace pindown::job
