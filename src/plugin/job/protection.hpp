// How far a process is safe from stale hits. The plugins and the command judge it alike.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace pindown::job {

// From the worst. A job has the worst of its processes'.
enum class Protection : uint8_t {
  none,  // a stack was left as it is
  opted_out,
  partial,  // the monitor misses some changes
  full,
  unused,  // pindown found no cache to protect
};
inline constexpr std::array kProtectionNames{"none", "opted-out", "partial", "full", "unused"};

inline const char* name_of(Protection level) { return kProtectionNames.at(static_cast<size_t>(level)); }
inline bool is_unprotected(Protection level) { return level < Protection::full; }

inline bool misses_changes(std::string_view monitor, bool has_doubt) {
  return monitor == "uffd" || (monitor == "hooks" && has_doubt);
}

inline Protection protection_of(bool has_stock_stack, bool has_a_cache, std::string_view monitor,
                                bool has_doubt) {
  if (has_stock_stack) return Protection::none;
  if (!has_a_cache) return Protection::unused;
  return misses_changes(monitor, has_doubt) ? Protection::partial : Protection::full;
}

}  // namespace pindown::job
