// Counts and times libfabric's calls of verbs, since its cache tells a monitor nothing of them.
#pragma once

#include "plugin/fabric/library.hpp"

namespace pindown::fabric {

// Does nothing unless it is sure which libibverbs those calls reach.
void time_verbs_of(const Library& library) noexcept;

}  // namespace pindown::fabric
