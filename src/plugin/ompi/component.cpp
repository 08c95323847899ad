// The rcache component. BTLs ask for a cache by the name "grdma", so it goes by that name while it is open.
#include <cstdio>
#include <cstring>
#include <utility>

#include "plugin/fork_safety.h"
#include "plugin/job/job.hpp"
#include "plugin/ompi/module.hpp"

extern "C" PINDOWN_EXPORT mca_rcache_base_component_t mca_rcache_pindown_component;

namespace pindown::ompi {
namespace {

struct Parameter {
  const char* name;
  const char* setting;
  const char* help;
  char* value = nullptr;
};
std::array<Parameter, 3> parameters{{
    {"monitor", "PINDOWN_MONITOR",
     "How changes are seen: auto, module, hybrid, strict, uffd, hooks or none (default: PINDOWN_MONITOR)"},
    {"max_bytes", "PINDOWN_MAX_BYTES",
     "Most bytes to keep pinned: a size such as 2GiB, auto or unlimited (default: PINDOWN_MAX_BYTES)"},
    {"max_regions", "PINDOWN_MAX_REGIONS",
     "Most regions to keep: a count, auto or unlimited (default: PINDOWN_MAX_REGIONS)"},
}};
pindown_options given;
bool stock_is_in_use = false;

mca_base_component_t& self() { return mca_rcache_pindown_component.rcache_version; }

void take_name(const char* name) {
  std::snprintf(self().mca_component_name, sizeof(self().mca_component_name), "%s", name);
}

int keep_out(const char* why) {
  job::keep_out_of(stack_name(), why);
  return OPAL_ERR_NOT_AVAILABLE;
}

int register_parameters() noexcept {
  if (!layout_is_known()) return keep_out("this release knows only ordinary builds of 4.1 and 5.0");
  for (Parameter& parameter : parameters) {
    parameter.value = nullptr;
    OPAL_SYMBOL(mca_base_component_var_register)
    (&self(), parameter.name, parameter.help, MCA_BASE_VAR_TYPE_STRING, nullptr, 0, mca_base_var_flag_t{},
     OPAL_INFO_LVL_1, MCA_BASE_VAR_SCOPE_READONLY, &parameter.value);
  }
  return OPAL_SUCCESS;
}

// The first component of a name wins. Excluding the others would cost GPU jobs their own caches.
void move_to_head() {
  opal_list_t* components = &OPAL_SYMBOL(opal_rcache_base_framework)->framework_components;
  for (opal_list_item_t* item = opal_list_get_first(components); item != opal_list_get_end(components);
       item = opal_list_get_next(item)) {
    if (reinterpret_cast<mca_base_component_list_item_t*>(item)->cli_component != &self()) continue;
    opal_list_remove_item(components, item);
    opal_list_prepend(components, item);
    return;
  }
}

int open_component() noexcept {
  given = {};
  given.struct_size = sizeof(given);
  for (const Parameter& parameter : parameters) {
    if (parameter.value != nullptr && pindown_options_set(&given, parameter.setting, parameter.value) != 0) {
      return keep_out(pindown_last_error());
    }
  }
  if (pindown_options resolved = given; pindown_options_resolve(&resolved) != 0)
    return keep_out(pindown_last_error());
  stock_is_in_use = false;
  take_name("grdma");
  move_to_head();
  *OPAL_SYMBOL(mca_rcache_base_used_mem_hooks) = 1;  // so that Open MPI does not start its own hooks
  return OPAL_SUCCESS;
}

// Has Open MPI make the cache that it would have made without us, hooks and all.
mca_rcache_base_module_t* create_stock(mca_rcache_base_resources_t* resources, const char* why) noexcept {
  job::note_way(stack_name(), "stock", why);
  if (!std::exchange(stock_is_in_use, true)) *OPAL_SYMBOL(mca_rcache_base_used_mem_hooks) = 0;
  take_name("pindown");
  mca_rcache_base_module_t* module = OPAL_SYMBOL(mca_rcache_base_module_create)("grdma", nullptr, resources);
  take_name("grdma");
  // Our caller is about to list it again.
  if (module != nullptr) std::free(opal_list_remove_last(OPAL_SYMBOL(mca_rcache_base_modules)));
  return module;
}

// The monitor starts only here, so a job that registers nothing never pays for it.
mca_rcache_base_module_t* create(mca_rcache_base_resources_t* resources) noexcept {
  if (const char* why = job::why_cannot_cache(given)) {
    keep_out(why);
    return create_stock(resources, std::string(why).c_str());
  }
  if (job::fork_init_stands()) return create_stock(resources, PINDOWN_FORK_INIT_STANDS);
  mca_rcache_base_module_t* module = create_module(mca_rcache_pindown_component, *resources, given);
  if (module == nullptr) return create_stock(resources, "ours could not be made");
  job::note_way(stack_name(), "component");
  return module;
}

mca_rcache_base_component_t describe() noexcept {
  mca_rcache_base_component_t component{};
  component.rcache_version = {MCA_RCACHE_BASE_VERSION_3_0_0};
  mca_base_component_t& base = component.rcache_version;
  std::memcpy(base.mca_component_name, "pindown", sizeof("pindown"));
  base.mca_component_major_version = PINDOWN_MAJOR;
  base.mca_component_minor_version = PINDOWN_MINOR;
  base.mca_component_release_version = PINDOWN_PATCH;
  base.mca_register_component_params = register_parameters;
  base.mca_open_component = open_component;
  base.mca_close_component = []() -> int { return take_name("pindown"), OPAL_SUCCESS; };
  component.rcache_init = create;
  return component;
}

}  // namespace
}  // namespace pindown::ompi

mca_rcache_base_component_t mca_rcache_pindown_component = pindown::ompi::describe();
