// A cache's settings: the caller's options, then the environment, then the defaults.
#pragma once

#include <pindown/pindown.h>

#include <array>
#include <string_view>

namespace pindown::detail {

inline const char* monitor_name(unsigned kind) noexcept {
  static constexpr std::array kNames{"unknown", "auto", "module", "hybrid",
                                     "strict",  "uffd", "hooks",  "none"};
  return kNames[kind < kNames.size() ? kind : 0];
}

// Each throws an Error that names the setting and says what it takes.
enum class Unit : uint8_t { bytes, count };
// `whole` is what 100% stands for, or 0 if a percentage is not allowed.
uint64_t parse_limit(std::string_view name, std::string_view text, Unit unit, uint64_t whole = 0);
pindown_monitor_kind parse_monitor(std::string_view name, std::string_view text);
bool parse_switch(std::string_view name, std::string_view text);

// Blank text changes nothing.
void apply_setting(pindown_options& options, std::string_view name, std::string_view text);

// A bit for each setting.
enum Settings : unsigned {
  kMonitor = 1 << 0,
  kMaxBytes = 1 << 1,
  kMaxRegions = 1 << 2,
  kMaxDeviceBytes = 1 << 3,
  kKeepShared = 1 << 4,
  kMergeRights = 1 << 5,
  kSoftBudget = 1 << 6,
  kProgressThread = 1 << 7,
  kEverySetting = (1 << 8) - 1,
};

// Leaves no field at its default. Limits may still be PINDOWN_AUTO. `options` may be null. A variable is read
// only if it is among those `used` and the options leave it open, so a bad one fails no other call.
pindown_options read_settings(const pindown_options* options, unsigned used = kEverySetting);

}  // namespace pindown::detail
