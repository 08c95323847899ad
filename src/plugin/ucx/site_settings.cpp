#include "plugin/ucx/site_settings.hpp"

#include <cstdio>
#include <cstdlib>
#include <memory>

namespace pindown::ucx {
namespace {

// A line for each setting, as NAME=VALUE. UCP has no call that gets one.
std::string settings_of_ucp(const Library& library, const ucp_config_t* programs) {
  char* text = nullptr;
  size_t length = 0;
  FILE* stream = open_memstream(&text, &length);
  if (stream == nullptr) throw std::bad_alloc();
  ucp_config_t* read = nullptr;
  if (programs != nullptr || UCX_FUNCTION(library, ucp_config_read)(nullptr, nullptr, &read) == UCS_OK)
    UCX_FUNCTION(library, ucp_config_print)
  (read != nullptr ? read : programs, stream, "", UCS_CONFIG_PRINT_CONFIG);
  if (read != nullptr) UCX_FUNCTION(library, ucp_config_release)(read);
  std::fclose(stream);
  const std::unique_ptr<char, decltype(&std::free)> owned(text, &std::free);
  return {text, length};
}

// Until 1.15 the limits are the ib domain's.
bool domain_has_limit(const Library& library, Component* rdma, const char* setting) {
  uct_md_config_t* config = nullptr;
  if (rdma == nullptr || UCX_FUNCTION(library, uct_md_config_read)(reinterpret_cast<uct_component_h>(rdma),
                                                                   nullptr, nullptr, &config) != UCS_OK)
    return false;
  std::array<char, 64> value{};
  const bool has_it =
      UCX_FUNCTION(library, uct_config_get)(config, setting, value.data(), value.size()) == UCS_OK;
  UCX_FUNCTION(library, uct_config_release)(config);
  return has_it && std::string_view(value.data()) != "inf";
}

}  // namespace

const char* users_choice(const char* setting) noexcept {
  for (const char* prefix : {"UCX_IB_", "UCX_"}) {
    std::array<char, 64> name{};
    std::snprintf(name.data(), name.size(), "%s%s", prefix, setting);
    if (const char* value = std::getenv(name.data())) return value;
  }
  return nullptr;
}

std::string limit_on_cache(const Library& library, const ucp_config_t* programs, Component* rdma) {
  const std::string settings = settings_of_ucp(library, programs);
  for (const std::string setting : {"RCACHE_MAX_REGIONS", "RCACHE_MAX_SIZE"}) {
    const auto has = [&](const char* value) { return settings.find(setting + value) != std::string::npos; };
    if ((has("=") && !has("=inf")) || domain_has_limit(library, rdma, setting.c_str()))
      return "UCX_" + setting;
  }
  return "";
}

}  // namespace pindown::ucx
