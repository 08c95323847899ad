#include "tool/system.hpp"

#include <unistd.h>

#include <pindown/monitor.hpp>

#include "check/child.hpp"
#include "plugin/switches.hpp"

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

}  // namespace pindown::tool
