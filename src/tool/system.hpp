// What the subcommands ask of this installation and this machine.
#pragma once

#include <pindown/pindown.h>

#include <filesystem>
#include <string>

#include "base/json.hpp"

namespace pindown::tool {

std::filesystem::path own_path();
// Found from the command's own place, so that the installed tree can move.
std::filesystem::path plugin_folder();

// The settings in the environment, with the automatic ones worked out. Throws if one is bad.
pindown_options resolved_settings();

// Empty if the monitor starts.
std::string why_monitor_fails(unsigned kind);
// The name of the one that a cache would get. Throws if it would get none.
std::string monitor_in_use();
// Empty if a job here would have a monitor that keeps registrations and misses no change.
std::string why_not_protected();

Json rdma_devices();

}  // namespace pindown::tool
