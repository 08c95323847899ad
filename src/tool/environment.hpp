// The environment that puts the plugins under a program.
#pragma once

#include <string>
#include <vector>

namespace pindown::tool {

using Variables = std::vector<std::pair<std::string, std::string>>;

Variables variables_beginning(const std::string& prefix);

// Throws if a setting is bad, and warns of those that defeat the cache.
void check_settings();

// Throws if pindown is not installed whole.
Variables launch_variables();

// The pattern for the folder of statistics, which is this one or else PINDOWN_STATS, as an absolute path. It
// is empty if there is none. Throws if the folder cannot be written, or with `only_its_fixed_part`, that
// part.
std::string stats_pattern(const std::string& given, bool only_its_fixed_part);

// Open MPI passes only its own variables to other nodes. So these have it start each rank by `pindown run
// --agent`. In its launcher, the preloaded library copies our settings to names that it takes for its own.
void add_forwarding(Variables& variables);
// For that agent. A setting that the rank has already stands.
void take_forwarded_settings();

}  // namespace pindown::tool
