// libFuzzer's entry for the parsers of settings and of the maps file.
#include <cstdlib>

#include "base/error.hpp"
#include "config/settings.hpp"
#include "notify/maps/mapping.hpp"

using namespace pindown::detail;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (const auto mapping = parse_maps_line(text); mapping && mapping->range.empty()) std::abort();

  for (const char* name :
       {"PINDOWN_MAX_BYTES", "PINDOWN_MAX_REGIONS", "PINDOWN_MONITOR", "PINDOWN_KEEP_SHARED"}) {
    pindown_options options{0, PINDOWN_MONITOR_AUTO, 0, 1, 1, 0};
    try {
      apply_setting(options, name, text);
    } catch (const Error& error) {
      if (!std::string_view(error.what()).starts_with(name)) std::abort();
    }
    // 0 would mean "the default".
    if (options.max_bytes == 0 || options.max_regions == 0 || options.monitor > PINDOWN_MONITOR_NONE)
      std::abort();
  }
  return 0;
}
