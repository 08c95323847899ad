#include "tool/system.hpp"

#include <infiniband/verbs.h>
#include <unistd.h>

#include <pindown/monitor.hpp>

#include "plugin/job/protection.hpp"
#include "plugin/switches.hpp"
#include "tool/check/child.hpp"

namespace pindown::tool {

std::filesystem::path own_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::filesystem::path plugin_folder() {
  return (own_path().parent_path() / PINDOWN_BIN_TO_PLUGINS).lexically_normal();
}

pindown_options resolved_settings() {
  pindown_options options = Options{}.plain();
  internal::check(pindown_options_resolve(&options));
  plugin::ucx_setting();
  plugin::libfabric_setting();
  return options;
}

std::string why_monitor_fails(unsigned kind) try {
  return check::ask_child([kind] {
    close(STDERR_FILENO);
    const Monitor monitor({static_cast<pindown_monitor_kind>(kind)});
    return std::string();
  });
} catch (const std::runtime_error& error) {
  return error.what();
}

std::string monitor_in_use() {
  return check::ask_child([] {
    close(STDERR_FILENO);  // the caller reports what was lost
    return pindown_monitor_name(Monitor().kind());
  });
}

std::string why_not_protected() {
  const unsigned chosen = resolved_settings().monitor;
  return check::ask_child([&]() -> std::string {
    close(STDERR_FILENO);
    const std::string monitor = pindown_monitor_name(Monitor().kind());
    const std::string doubt =
        pindown_doubt() != nullptr ? std::string(", and the hooks cannot see ") + pindown_doubt() : "";
    if (monitor == "none" && chosen != PINDOWN_MONITOR_NONE) return "there can be no userfaultfd" + doubt;
    return job::misses_changes(monitor, !doubt.empty())
               ? "the monitor is " + monitor + ", which misses some changes" + doubt
               : "";
  });
}

Json rdma_devices() {
  Json found = Json::array();
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(nullptr),
                                                                  ibv_free_device_list);
  for (ibv_device** device = list.get(); device != nullptr && *device != nullptr; ++device) {
    const std::unique_ptr<ibv_context, int (*)(ibv_context*)> context(ibv_open_device(*device),
                                                                      ibv_close_device);
    ibv_device_attr limits{};
    const bool usable = context && ibv_query_device(context.get(), &limits) == 0;
    found.push_back({{"name", ibv_get_device_name(*device)},
                     {"usable", usable},
                     {"max_regions", limits.max_mr},
                     {"max_region_bytes", limits.max_mr_size}});
  }
  return found;
}

}  // namespace pindown::tool
