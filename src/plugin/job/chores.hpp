// Work that must go on while the program computes, such as unpinning what it has freed. One thread does all
// of it, twice a second, and keeps the statistics up to date for as long as there is any. A forked child has
// none of its parent's.
#pragma once

#include <functional>

#include "plugin/entries.h"

namespace pindown::job {

// With no memory or no thread to spare, the work is not done.
PINDOWN_EXPORT void start_chore(const void* owner, std::function<void()> work) noexcept;
// It waits for the work, if that is running.
PINDOWN_EXPORT void end_chore(const void* owner) noexcept;

}  // namespace pindown::job
