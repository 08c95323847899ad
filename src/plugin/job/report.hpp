// The format of a process's statistics, in a file or live. docs/statistics.md describes it.
#pragma once

#include <pindown/pindown.h>

#include <array>

namespace pindown::job {

// A running process has its statistics in a memfd of this name. Only its own user and root can open that.
inline constexpr const char* kLiveName = "pindown-stats";

struct Counter {
  const char* name;
  uint64_t pindown_stats::*field;
  bool may_be_missing = false;  // from the files of 0.2.0 and before
};
inline constexpr auto kCounters = std::to_array<Counter>({
    {"hits", &pindown_stats::hits},
    {"misses", &pindown_stats::misses},
    {"invalidations", &pindown_stats::invalidations},
    {"evictions", &pindown_stats::evictions},
    {"merges", &pindown_stats::merges},
    {"uncached", &pindown_stats::uncached},
    {"failures", &pindown_stats::failures},
    {"pins", &pindown_stats::pins},
    {"unpins", &pindown_stats::unpins},
    {"bytes_registered", &pindown_stats::bytes_registered},
    {"regions", &pindown_stats::regions},
    {"bytes", &pindown_stats::bytes},
    {"peak_bytes", &pindown_stats::peak_bytes},
    {"recycled", &pindown_stats::recycled, true},
});

enum class Occasion : uint8_t {
  news,
  rest,  // the last cache has closed, and the process may end without its exit handlers
  exit,
  exit_of_launched,  // `pindown run` started it, so it leaves a file even if it has used no cache
};
// Brings the statistics up to date. With mere news, the file may wait.
void publish(Occasion occasion) noexcept;

}  // namespace pindown::job
