// What the preloaded library calls when the program uses UCX. For each copy of that, it chooses between the
// plugin and the guard.
#include <ucp/api/ucp.h>

#include <cstring>
#include <list>
#include <mutex>
#include <optional>
#include <span>

#include "base/verbs_library.hpp"
#include "plugin/job/job.hpp"
#include "plugin/switches.hpp"
#include "plugin/ucx/component.hpp"
#include "plugin/ucx/guard.hpp"
#include "plugin/ucx/guard_trial.hpp"
#include "plugin/ucx/site_settings.hpp"

namespace pindown::ucx {
namespace {

struct Copy {
  const void* identity = nullptr;
  Library library{};
  bool has_the_plugin = false;
  bool registers_memory = false;  // if not, UCP's cache has nothing that could go stale
  std::optional<Guard> guard{};   // beside the plugin, it is for the caches of others, such as UCC's
};

std::list<Copy>& copies = *new std::list<Copy>;  // never destroyed
std::recursive_mutex attaching;
const int forgets_lock_in_child =
    pthread_atfork(nullptr, nullptr, [] { new (&attaching) std::recursive_mutex; });

// The components that have a domain on this node, and whose registrations are worth a cache.
struct Domains {
  Component* rdma = nullptr;
  std::string other;  // the name of one that the plugin cannot front
};

Domains find_domains(const Library& library) {
  constexpr std::array<std::string_view, 7> kRegisterNothing{"self", "tcp",    "posix",  "sysv",
                                                             "cma",  "rdmacm", "pindown"};
  uct_component_h* list = nullptr;
  unsigned count = 0;
  Domains found;
  if (UCX_FUNCTION(library, uct_query_components)(&list, &count) != UCS_OK) return found;
  for (uct_component_h component : std::span(list, count)) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    if (UCX_FUNCTION(library, uct_component_query)(component, &attributes) != UCS_OK ||
        attributes.md_resource_count == 0)
      continue;
    const std::string_view name = attributes.name;
    if (name == (self_stands_in() ? "self" : "ib")) {
      found.rdma = reinterpret_cast<Component*>(component);
    } else if (std::ranges::count(kRegisterNothing, name) == 0) {
      found.other = name;
    }
  }
  UCX_FUNCTION(library, uct_release_component_list)(list);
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
std::string why_not_the_plugin(const Library& library, const Domains& domains) {
  if (const char* obstacle = job::why_cannot_cache()) return obstacle;
  if (!domains.other.empty()) return "UCX has a " + domains.other + " domain";
  if (user_allows("RCACHE_ENABLE", false)) return "UCX_RCACHE_ENABLE is set";
  if (const char* methods = users_choice("REG_METHODS");
      has_reg_methods(library.minor) && methods != nullptr && std::strcmp(methods, "direct") != 0)
    return "UCX_IB_REG_METHODS is set";
  if (self_stands_in()) return "";
  if (job::fork_init_stands()) return PINDOWN_FORK_INIT_STANDS;
  const auto* verbs = detail::VerbsLibrary::if_loaded();
  if (verbs == nullptr) return "libibverbs is older than rdma-core 35";
  if (verbs->is_fork_initialized() != IBV_FORK_UNNEEDED && user_allows("FORK_INIT", true))
    return "the kernel needs ibv_fork_init";
  return "";
}

void choose_way(Copy& copy) {
  static bool has_component = false;
  const Library& library = copy.library;
  const std::string name =
      library.name() + (copies.size() > 1 ? detail::text_of(", copy ", copies.size()) : "");
  const std::string setting = plugin::ucx_setting();
  if (setting == "off") return job::note_way(name, "stock", "PINDOWN_UCX is off");
  const bool is_first = library.known() && !std::exchange(has_component, true);
  if (is_first) register_own_component(library);
  const Domains domains = find_domains(library);
  copy.registers_memory = domains.rdma != nullptr || !domains.other.empty() || setting == "guard";
  if (!copy.registers_memory) return void(copy.guard.emplace(library, name + ", other caches", ""));
  if (const char* obstacle = job::why_cannot_guard()) throw std::runtime_error(obstacle);

  pindown_options settings{};
  settings.struct_size = sizeof(settings);
  // Whoever asks that nothing be kept must lose UCX's cache too.
  const bool keeps = pindown_options_resolve(&settings) != 0 || settings.monitor != PINDOWN_MONITOR_NONE;
  std::string why = setting == "auto" && keeps && is_first ? why_not_the_plugin(library, domains) : "";
  if (setting == "guard") why = "PINDOWN_UCX is guard";
  if (why.empty() && domains.rdma == nullptr) why = "UCX has no RDMA domain";
  if (why.empty() && !is_first) why = "it is a second copy of UCX";
  if (!library.known()) why = "this release does not know that version";
  if (!why.empty()) return void(copy.guard.emplace(library, name, why));
  copy.guard.emplace(library, name + ", other caches", "");
  wrap(*domains.rdma);
  copy.has_the_plugin = true;
  job::note_way(name, "plugin");
}

// Null if there is no memory. While we choose, UCX may call itself and so come here again.
Copy* attach(const void* function) noexcept {
  const void* identity = Library::identity_of(function);  // first, as it takes the loader's lock
  const std::lock_guard locked(attaching);
  if (const auto found = std::ranges::find(copies, identity, &Copy::identity); found != copies.end())
    return &*found;
  Copy* copy = nullptr;
  try {
    copy = &copies.emplace_back();
    copy->identity = identity;
    copy->library = Library(function);
    choose_way(*copy);
  } catch (const std::bad_alloc&) {
    job::keep_out_of("UCX", "there is no memory for ours");
  } catch (const std::exception& error) {
    job::keep_out_of(copy != nullptr ? copy->library.name() : "UCX", error.what());
  }
  return copy;
}

}  // namespace
}  // namespace pindown::ucx

using namespace pindown::ucx;

signed char pindown_ucx_query_components(uct_query_components_fn* real, void* components, unsigned* count) {
  attach(reinterpret_cast<void*>(real));
  return real(components, count);
}

signed char pindown_ucx_create_cache(ucs_rcache_create_fn* real, uintptr_t* params, const char* name,
                                     void* statistics, void** cache) {
  Copy* copy = attach(reinterpret_cast<void*>(real));
  const bool is_ucps = name != nullptr && is_ucps_cache(name);
  if (copy == nullptr || (is_ucps && !copy->registers_memory && copy->guard))
    return real(params, name, statistics, cache);
  if (is_ucps && copy->library.major == 1 && races_with_unmaps(copy->library.minor))
    pindown_stop_recycling("the cache of UCX 1.14 to 1.16 is not safe while another thread frees memory");
  if (copy->guard) return copy->guard->create(params, name, statistics, cache);
  return real(params, name, statistics, cache);
}

// UCP's cache is turned off here, and not in the environment, so that it stays on wherever we keep out.
signed char pindown_ucx_init(ucp_init_version_fn* real, unsigned major, unsigned minor, const void* params,
                             const void* config, void* context) {
  auto* settings = static_cast<ucp_config_t*>(const_cast<void*>(config));
  Copy* copy = attach(reinterpret_cast<void*>(real));
  if (copy == nullptr || !copy->has_the_plugin) {
    const signed char status = real(major, minor, params, config, context);
    if (status == UCS_OK && copy != nullptr && copy->guard)
      try_on_a_context(*copy->guard, *static_cast<ucp_context_h*>(context));
    return status;
  }
  const Library& library = copy->library;
  if (config == nullptr) {
    if (const ucs_status_t status = UCX_FUNCTION(library, ucp_config_read)(nullptr, nullptr, &settings))
      return status;
  }
  limit_next_domains(limits_of_ucp(library, settings));
  if (users_choice("RCACHE_ENABLE") == nullptr)
    UCX_FUNCTION(library, ucp_config_modify)(settings, "RCACHE_ENABLE", "n");
  const signed char status = real(major, minor, params, settings, context);
  if (config == nullptr) UCX_FUNCTION(library, ucp_config_release)(settings);
  return status;
}
