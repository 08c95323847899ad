// A cache's settings: the caller's options, then the environment, then the defaults.
#pragma once

#include <pindown/pindown.h>

#include <string_view>

namespace pindown::detail {

// Each throws an Error that names the setting and says what it takes.
enum class Unit : uint8_t { bytes, count };
uint64_t parse_limit(std::string_view name, std::string_view text, Unit unit);
pindown_monitor_kind parse_monitor(std::string_view name, std::string_view text);
bool parse_switch(std::string_view name, std::string_view text);

// Blank text changes nothing.
void apply_setting(pindown_options& options, std::string_view name, std::string_view text);

// Leaves no field at its default. Limits may still be PINDOWN_AUTO. `options` may be null.
pindown_options read_settings(const pindown_options* options);

}  // namespace pindown::detail
