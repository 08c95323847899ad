#include "plugin/ucx/site_settings.hpp"

#include <uct/api/uct.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace pindown::ucx {
namespace {

using Value = std::array<char, 64>;

// UCX prints its numbers as we read our own, or else "inf". A limit of 0 is as good as one of 1.
template <typename Get>
job::SiteLimits limits_by(Get get) noexcept {
  pindown_options options{};
  options.struct_size = sizeof(options);
  for (const auto& [theirs, ours] : {std::pair("RCACHE_MAX_SIZE", "PINDOWN_MAX_BYTES"),
                                     std::pair("RCACHE_MAX_REGIONS", "PINDOWN_MAX_REGIONS")}) {
    if (Value value{}; get(theirs, value) && std::isdigit(value[0]) != 0)
      pindown_options_set(&options, ours, value[0] != '0' ? value.data() : "1");
  }
  return {options.max_bytes, options.max_regions};
}

}  // namespace

const char* users_choice(const char* setting) noexcept {
  for (const char* prefix : {"UCX_IB_", "UCX_"}) {
    Value name{};
    std::snprintf(name.data(), name.size(), "%s%s", prefix, setting);
    if (const char* value = std::getenv(name.data())) return value;
  }
  return nullptr;
}

// UCP has no call that gets one setting.
job::SiteLimits limits_of_ucp(const Library& library, const ucp_config_t* config) noexcept {
  char* text = nullptr;
  size_t length = 0;
  FILE* stream = open_memstream(&text, &length);
  if (stream == nullptr) return {};
  UCX_FUNCTION(library, ucp_config_print)(config, stream, "", UCS_CONFIG_PRINT_CONFIG);
  std::fclose(stream);
  const job::SiteLimits limits = limits_by([&](const char* name, Value& value) {
    const char* line = text != nullptr ? std::strstr(text, name) : nullptr;
    return line != nullptr && std::sscanf(line + std::strlen(name), "=%63s", value.data()) == 1;
  });
  std::free(text);
  return limits;
}

job::SiteLimits limits_of_domain(const Library& library, const void* config) noexcept {
  return limits_by([&](const char* name, Value& value) {
    return UCX_FUNCTION(library, uct_config_get)(const_cast<void*>(config), name, value.data(),
                                                 value.size()) == UCS_OK;
  });
}

}  // namespace pindown::ucx
