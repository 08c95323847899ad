// What is counted in a process, and can be summed over several.
#pragma once

#include <pindown/pindown.h>

#include <map>
#include <optional>

#include "tool/output.hpp"

namespace pindown::tool {

// A part, and the whole that it is a part of. Processes that do not know the first add to neither.
struct Share {
  [[nodiscard]] bool is_known() const { return whole > 0; }
  [[nodiscard]] double fraction() const { return is_known() ? part / whole : 0; }
  [[nodiscard]] std::string text() const { return percent_text(part, whole); }

  double part = 0;
  double whole = 0;
};

struct Figures : pindown_stats {
  void add(const Figures& other);
  [[nodiscard]] double calls() const { return static_cast<double>(hits) + static_cast<double>(misses); }
  [[nodiscard]] std::string hit_rate() const { return percent_text(static_cast<double>(hits), calls()); }
  // Whatever is unknown is null.
  void add_to(Json& json) const;

  bool sees_a_cache = false;  // if not, what the stack's own did is unknown
  std::map<std::string, uint64_t> uncached_by_reason;
  std::optional<uint64_t> stale_requests;
  std::map<std::string, uint64_t> unseen_by_source;
  Share bytes_hit;
  Share seconds_registering;  // of the run
  uint64_t recycled_bytes = 0;
  uint64_t recycled_registered = 0;
  double recycled_seconds = 0;
};

inline uint64_t saturating_sum(uint64_t a, uint64_t b) { return a + std::min(b, UINT64_MAX - a); }
uint64_t sum_of(const std::map<std::string, uint64_t>& counts);

}  // namespace pindown::tool
