// The environment that puts the plugins under a program.
#pragma once

#include <string>
#include <vector>

namespace pindown::tool {

using Variables = std::vector<std::pair<std::string, std::string>>;

// Creates the folder for statistics, if one is named here or in PINDOWN_STATS. Warns of the user's own
// settings that defeat the cache, and throws if a program could not run with it.
Variables launch_variables(const std::string& stats_folder);

}  // namespace pindown::tool
