// What the preloaded library calls when the program first uses UCX. It chooses between the plugin and the
// guard.
#include <ucp/api/ucp.h>

#include <cstring>
#include <mutex>
#include <span>

#include "base/verbs_library.hpp"
#include "plugin/job/job.hpp"
#include "plugin/switches.hpp"
#include "plugin/ucx/component.hpp"
#include "plugin/ucx/guard.hpp"
#include "plugin/ucx/guard_trial.hpp"
#include "plugin/ucx/library.hpp"

namespace pindown::ucx {
namespace {

bool plugin_serves = false;

// The components that have a domain on this node, and whose registrations are worth a cache.
struct Domains {
  Component* rdma = nullptr;
  std::string other;  // the name of one that the plugin cannot front
};

Domains find_domains() {
  constexpr std::array<std::string_view, 7> kRegisterNothing{"self", "tcp",    "posix",  "sysv",
                                                             "cma",  "rdmacm", "pindown"};
  uct_component_h* list = nullptr;
  unsigned count = 0;
  Domains found;
  if (UCX_FUNCTION(uct_query_components)(&list, &count) != UCS_OK) return found;
  for (uct_component_h component : std::span(list, count)) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    if (UCX_FUNCTION(uct_component_query)(component, &attributes) != UCS_OK ||
        attributes.md_resource_count == 0)
      continue;
    const std::string_view name = attributes.name;
    if (name == (self_stands_in() ? "self" : "ib")) {
      found.rdma = reinterpret_cast<Component*>(component);
    } else if (std::ranges::count(kRegisterNothing, name) == 0) {
      found.other = name;
    }
  }
  UCX_FUNCTION(uct_release_component_list)(list);
  return found;
}

// UCX takes whatever is not a no for a yes, or for "try".
bool user_allows(const char* setting, bool if_unset) {
  const char* value = users_choice(setting);
  if (value == nullptr) return if_unset;
  return std::ranges::none_of(std::array{"n", "no", "off", "0"},
                              [&](const char* no) { return strcasecmp(value, no) == 0; });
}

// What the plugin would lose, or nothing.
std::string why_not_the_plugin(const Domains& domains) {
  if (const char* objection = job::objection_to()) return objection;
  if (!domains.other.empty()) return "UCX has a " + domains.other + " domain";
  if (user_allows("RCACHE_ENABLE", false)) return "UCX_RCACHE_ENABLE is set";
  if (const char* methods = users_choice("REG_METHODS");
      has_reg_methods(library.minor) && methods != nullptr && std::strcmp(methods, "direct") != 0)
    return "UCX_IB_REG_METHODS is set";
  if (self_stands_in()) return "";
  if (job::fork_init_stands()) return "ibv_fork_init is in force";
  const auto* verbs = detail::VerbsLibrary::if_loaded();
  if (verbs == nullptr) return "libibverbs is older than rdma-core 35";
  if (verbs->is_fork_initialized() != IBV_FORK_UNNEEDED && user_allows("FORK_INIT", true))
    return "the kernel needs ibv_fork_init";
  return "";
}

void choose_way(const void* ucx_function) {
  library.load(ucx_function);
  const std::string setting = plugin::ucx_setting();
  if (setting == "off") return job::note_way(library.name(), "stock", "PINDOWN_UCX is off");
  if (library.known()) register_own_component();
  const Domains domains = find_domains();
  if (domains.rdma == nullptr && domains.other.empty() && setting != "guard") return;
  if (const char* objection = job::objection_to_a_guard()) throw std::runtime_error(objection);

  pindown_options settings{};
  settings.struct_size = sizeof(settings);
  // Whoever asks that nothing be kept must lose UCX's cache too.
  const bool keeps = pindown_options_resolve(&settings) != 0 || settings.monitor != PINDOWN_MONITOR_NONE;
  std::string why = setting == "auto" && keeps ? why_not_the_plugin(domains) : "";
  if (setting == "guard") why = "PINDOWN_UCX is guard";
  if (why.empty() && domains.rdma == nullptr) why = "UCX has no RDMA domain";
  if (!library.known()) why = "this release does not know that version";
  if (!why.empty()) return start_guard(why);
  wrap(*domains.rdma);
  plugin_serves = true;
  job::note_way(library.name(), "plugin");
}

void attach_once(const void* ucx_function) noexcept try {
  static std::mutex mutex;
  static bool attached = false;
  const std::lock_guard locked(mutex);
  if (!std::exchange(attached, true)) choose_way(ucx_function);
} catch (const std::bad_alloc&) {
  job::keep_out_of("UCX", "there is no memory for ours");
} catch (const std::exception& error) {
  job::keep_out_of(library.name(), error.what());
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
  // A second copy of UCX in the process has no plugin.
  const bool replace_cache = plugin_serves && users_choice("RCACHE_ENABLE") == nullptr &&
                             reinterpret_cast<void*>(real) == dlsym(library.handle, "ucp_init_version");
  if (!replace_cache) {
    const signed char status = real(major, minor, params, config, context);
    if (status == UCS_OK) try_guard_on(*static_cast<ucp_context_h*>(context));
    return status;
  }
  auto* settings = static_cast<ucp_config_t*>(const_cast<void*>(config));
  if (config == nullptr) {
    if (const ucs_status_t status = UCX_FUNCTION(ucp_config_read)(nullptr, nullptr, &settings)) return status;
  }
  UCX_FUNCTION(ucp_config_modify)(settings, "RCACHE_ENABLE", "n");
  const signed char status = real(major, minor, params, settings, context);
  if (config == nullptr) UCX_FUNCTION(ucp_config_release)(settings);
  return status;
}
