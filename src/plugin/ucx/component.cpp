#include "plugin/ucx/component.hpp"

extern "C" {
#include <ucs/debug/log_def.h>
}

#include <cstring>
#include <utility>

#include "plugin/ucx/domain.hpp"
#include "plugin/ucx/site_settings.hpp"

namespace pindown::ucx {
namespace {

extern "C" void uct_component_register(Component* component);

Library served;  // the one copy of UCX that has the plugin
detail::Relaxed<uint64_t> ucps_most_bytes;
detail::Relaxed<uint64_t> ucps_most_regions;
int (*original_revoke)(void* request, int8_t status) = nullptr;
decltype(Component::md_open) original_md_open = nullptr;

void set_unless_chosen(const void* config, const char* setting, const char* value) noexcept {
  if (users_choice(setting) == nullptr)
    UCX_FUNCTION(served, uct_config_modify)(const_cast<void*>(config), setting, value);
}

ucs_log_func_rc_t drop_if_hidden(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                 ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                                 const char* /*format*/, va_list /*values*/) {
  return hiding_errors && level == UCS_LOG_LEVEL_ERROR ? UCS_LOG_FUNC_RC_STOP : UCS_LOG_FUNC_RC_CONTINUE;
}

// UCX is C, so what it calls here neither allocates nor throws.
ucs_status_t open_and_wrap(Component* component, const char* name, const void* config, Md** md) noexcept {
  if (!self_stands_in()) {
    if (has_reg_methods(served.minor)) {
      // Another method has a cache or a key of its own beneath ours.
      const char* methods = users_choice("REG_METHODS");
      if (methods != nullptr && std::strcmp(methods, "direct") != 0)
        return original_md_open(component, name, config, md);
      set_unless_chosen(config, "REG_METHODS", "direct");
    }
    // At the price of a real registration, UCX would copy large messages.
    set_unless_chosen(config, "MEM_REG_OVERHEAD", "100ns");
    set_unless_chosen(config, "MEM_REG_GROWTH", "0ns");
  }
  const ucs_status_t status = original_md_open(component, name, config, md);
  job::SiteLimits limits = limits_of_domain(served, config);
  if (limits.bytes == 0 && limits.regions == 0) limits = {ucps_most_bytes, ucps_most_regions};
  if (status == UCS_OK) cache_registrations_of(**md, served.minor, self_stands_in(), limits);
  return status;
}

// We cannot tell which region the failed request has, and failures are rare.
int revoke_and_go_on(void* request, int8_t status) noexcept {
  end_every_cached_key();
  return original_revoke(request, status);
}

}  // namespace

bool self_stands_in() noexcept { return std::getenv("PINDOWN_UCX_SELF") != nullptr; }

void limit_next_domains(job::SiteLimits limits) noexcept {
  ucps_most_bytes = limits.bytes;
  ucps_most_regions = limits.regions;
}

void wrap(Component& component) noexcept {
  original_md_open = std::exchange(component.md_open, open_and_wrap);
  if (ignores_hide_errors(served.minor)) UCX_FUNCTION(served, ucs_log_push_handler)(drop_if_hidden);
  const char* const revoke = "ucp_request_memh_invalidate";
  original_revoke = served.find<int(void*, int8_t)>(revoke);
  if (original_revoke != nullptr && revokes_only_from_its_cache(served.minor))
    pindown_redirect(revoke, reinterpret_cast<void*>(original_revoke),
                     reinterpret_cast<void*>(revoke_and_go_on));
}

void register_own_component(const Library& of) noexcept {
  served = of;
  static Component component{{"pindown"}, nullptr, nullptr, {}};
  static MdOps operations{};
  static Md domain{&operations, &component};
  operations.close = [](Md*) {};
  operations.query = [](Md*, void* attributes) {
    if (served.minor == 13) std::memset(attributes, 0, sizeof(uct_md_attr_t));  // later callers do it
    return UCS_OK;
  };
  component.query_md_resources = [](Component*, uct_md_resource_desc_t** resources, unsigned* count) {
    *resources = static_cast<uct_md_resource_desc_t*>(std::malloc(sizeof(**resources)));
    if (*resources == nullptr) return UCS_ERR_NO_MEMORY;
    **resources = {"pindown"};
    *count = 1;
    return UCS_OK;
  };
  component.md_open = [](Component*, const char*, const void*, Md** md) {
    *md = &domain;
    return UCS_OK;
  };
  component.fill_in_rest(served.minor);
  UCX_FUNCTION(served, uct_component_register)(&component);
}

}  // namespace pindown::ucx
