// The process's place in its job, from whichever launcher started it.
#pragma once

#include "plugin/record/identity.h"

namespace pindown::job {

// Asks PMIx the first time, if the environment does not tell.
long local_ranks() noexcept;
// With what PMIx has said, if it has been asked.
identity own_identity() noexcept;

}  // namespace pindown::job
