// The plugins' work on the library's thread. The statistics are kept up to date for as long as there is any.
#pragma once

#include "plugin/entries.h"

namespace pindown::job {

// The work runs twice a second, and may be null.
PINDOWN_EXPORT void start_chore(void* owner, void (*work)(void* owner)) noexcept;
// It waits for the work, if that is running.
PINDOWN_EXPORT void end_chore(void* owner) noexcept;

}  // namespace pindown::job
