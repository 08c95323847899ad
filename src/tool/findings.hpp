// What the statistics of some processes show. Each result is a list in the report of `pindown stat`.
#pragma once

#include "tool/job.hpp"

namespace pindown::tool {

// Each way in which a stack was served, with its ranks and hosts.
Json stacks_of(Processes processes);
// Each cause of doubt, with what its processes did about it.
Json doubts_of(Processes processes);
// The ranks whose count is several times the median, the farthest first.
Json outliers_of(Processes processes);
// What to change, and for how many of them.
Json advice_for(Processes processes);
// The costliest, by function and line where addr2line finds those.
Json call_sites_of(Processes processes);

}  // namespace pindown::tool
