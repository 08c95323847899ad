// The UCT component: it finds UCX's RDMA domains, and turns UCX's own caches off where ours takes over.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <ucp/api/ucp.h>

#include <cstdio>
#include <cstring>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "plugin/job/job.hpp"
#include "plugin/supported.hpp"
#include "plugin/ucx/domain.hpp"

namespace pindown::ucx {
namespace {

// Several versions share one soname, so we link none and use the one that the program has loaded.
void* libucp = nullptr;
unsigned minor_version = 0;  // stays 0 if we keep out

#define UCX_FUNCTION(name) reinterpret_cast<decltype(&(name))>(dlsym(libucp, #name))
extern "C" void uct_component_register(Component* component);

Component* wrapped = nullptr;
decltype(Component::md_open) original_md_open = nullptr;
thread_local bool opening = false;

// `self` registers nothing, and stands in for ib in tests and benchmarks on a machine with no RDMA.
bool wraps_self() { return std::getenv("PINDOWN_UCX_SELF") != nullptr; }

// UCX is C, so what it calls here neither allocates nor throws, except within `attach`.
bool user_chose(const char* setting, const char* prefix = "") noexcept {
  std::array<char, 64> name{};
  std::snprintf(name.data(), name.size(), "UCX_%s%s", prefix, setting);
  return std::getenv(name.data()) != nullptr;
}

void set_unless_chosen(const void* config, const char* setting, const char* value) noexcept {
  if (user_chose(setting) || user_chose(setting, "IB_")) return;
  UCX_FUNCTION(uct_config_modify)(const_cast<void*>(config), setting, value);
}

ucs_status_t open_and_wrap(Component* component, const char* name, const void* config, Md** md) noexcept {
  if (!wraps_self()) {
    if (has_reg_methods(minor_version)) {
      // Another method has a cache or a key of its own beneath ours.
      const char* methods = std::getenv("UCX_IB_REG_METHODS");
      if (methods == nullptr) methods = std::getenv("UCX_REG_METHODS");
      if (methods != nullptr && std::strcmp(methods, "direct") != 0)
        return original_md_open(component, name, config, md);
      set_unless_chosen(config, "REG_METHODS", "direct");
    }
    // At the price of a real registration, UCX would copy large messages.
    set_unless_chosen(config, "MEM_REG_OVERHEAD", "100ns");
    set_unless_chosen(config, "MEM_REG_GROWTH", "0ns");
  }
  opening = true;
  const ucs_status_t status = original_md_open(component, name, config, md);
  opening = false;
  if (status == UCS_OK) cache_registrations_of(**md, minor_version, wraps_self());
  return status;
}

// Our own domain does nothing but show in `ucx_info -d` that the plugin is loaded.
void register_component() {
  static Component component{{"pindown"}, nullptr, nullptr, {}};
  static MdOps operations{};
  static Md domain{&operations, &component};
  operations.close = [](Md*) {};
  operations.query = [](Md*, void* attributes) {
    if (minor_version == 13) std::memset(attributes, 0, sizeof(uct_md_attr_t));  // later callers do it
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
  component.fill_in_rest(minor_version);
  UCX_FUNCTION(uct_component_register)(&component);
}

// Why we must keep out, or nothing.
std::string objection(const void* ucx_function, unsigned& minor) {
  Dl_info library{};
  dladdr(ucx_function, &library);
  const std::string path = library.dli_fname;
  libucp = dlopen((path.substr(0, path.rfind('/') + 1) + "libucp.so.0").c_str(), RTLD_LAZY | RTLD_NODELETE);
  if (libucp == nullptr) return std::string("there is no libucp.so.0 beside ") + library.dli_fname;
  unsigned major = 0;
  unsigned release = 0;
  auto* get_version = reinterpret_cast<decltype(&ucp_get_version)>(dlsym(RTLD_DEFAULT, "ucp_get_version"));
  (get_version != nullptr ? get_version : UCX_FUNCTION(ucp_get_version))(&major, &minor, &release);
  if (!plugin::supports_ucx(major, minor)) {
    return "this release does not know UCX " + std::to_string(major) + "." + std::to_string(minor);
  }
  const char* bad_setting = job::objection_to();
  return bad_setting != nullptr ? bad_setting : "";
}

void keep_out(const char* why) noexcept {
  std::fprintf(stderr, "pindown: UCX keeps its own cache, because %s\n", why);
}

void attach(const void* ucx_function) noexcept {
  unsigned minor = 0;
  try {
    if (const std::string why = objection(ucx_function, minor); !why.empty()) return keep_out(why.c_str());
  } catch (const std::exception&) {
    return keep_out("there is no memory for ours");
  }
  minor_version = minor;
  register_component();
  uct_component_h* list = nullptr;
  unsigned count = 0;
  if (UCX_FUNCTION(uct_query_components)(&list, &count) != UCS_OK) return;
  for (Component* component : std::span(reinterpret_cast<Component**>(list), count)) {
    if (std::strcmp(component->name.data(), wraps_self() ? "self" : "ib") != 0) continue;
    wrapped = component;
    original_md_open = std::exchange(component->md_open, open_and_wrap);
  }
  UCX_FUNCTION(uct_release_component_list)(list);
}

void attach_once(const void* ucx_function) noexcept {
  static std::once_flag once;
  std::call_once(once, attach, ucx_function);
}

bool has_domains_to_cache() {
  uct_component_attr_t attributes{};
  attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
  return wrapped != nullptr &&
         UCX_FUNCTION(uct_component_query)(reinterpret_cast<uct_component_h>(wrapped), &attributes) ==
             UCS_OK &&
         attributes.md_resource_count > 0;
}

}  // namespace
}  // namespace pindown::ucx

using namespace pindown::ucx;

signed char pindown_ucx_query_components(uct_query_components_fn* real, void* components, unsigned* count) {
  attach_once(reinterpret_cast<void*>(real));
  return real(components, count);
}

// UCP's cache is turned off here, and not in the environment, so that it stays on wherever we keep out.
signed char pindown_ucx_init(ucp_init_version_fn* real, unsigned major, unsigned minor, const void* params,
                             const void* config, void* context) {
  attach_once(reinterpret_cast<void*>(real));
  if (user_chose("RCACHE_ENABLE") || !has_domains_to_cache())
    return real(major, minor, params, config, context);
  auto* settings = static_cast<ucp_config_t*>(const_cast<void*>(config));
  if (config == nullptr) {
    if (const ucs_status_t status = UCX_FUNCTION(ucp_config_read)(nullptr, nullptr, &settings)) return status;
  }
  UCX_FUNCTION(ucp_config_modify)(settings, "RCACHE_ENABLE", "n");
  const signed char status = real(major, minor, params, settings, context);
  if (config == nullptr) UCX_FUNCTION(ucp_config_release)(settings);
  return status;
}

// UCX before 1.22 calls ibv_fork_init even where the kernel makes fork safe, and nothing could then be kept.
// Turning that off by its setting would make it warn at every fork.
bool pindown_ucx_declines_fork_init() {
  return opening && !user_chose("IB_FORK_INIT") && ibv_is_fork_initialized() == IBV_FORK_UNNEEDED;
}
