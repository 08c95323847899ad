// The environment that puts the plugins under a program.
#pragma once

#include <string>
#include <vector>

namespace pindown::tool {

using Variables = std::vector<std::pair<std::string, std::string>>;

Variables variables_beginning(const std::string& prefix);

// Throws if a setting is bad, and warns of those that defeat the cache.
void check_settings();

// The statistics go to this folder, or else to PINDOWN_STATS's. Throws if pindown is not installed whole.
Variables launch_variables(const std::string& stats_folder);
// Creates the folder that they name for statistics, if any. Throws if it cannot be written.
void check_stats_folder(const Variables& variables);

// Open MPI passes only its own variables to other nodes. So these have it start each rank by `pindown run
// --agent`. In its launcher, the preloaded library copies our settings to names that it takes for its own.
void add_forwarding(Variables& variables);
// For that agent. A setting that the rank has already stands.
void take_forwarded_settings();

}  // namespace pindown::tool
