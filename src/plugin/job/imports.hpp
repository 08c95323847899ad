// Sends one library's calls of another's function to us, by rewriting its table of imports. Unlike a
// preloaded function, that reaches no other caller, and no second copy of the same library.
#pragma once

#include "plugin/entries.h"

namespace pindown::job {

// The function that calls by this name reach from the loaded object that has the address. Null if none does.
PINDOWN_EXPORT void* function_seen_from(const void* address, const char* name) noexcept;

// For the loaded object that has the address. Returns whether it imports the function and now calls ours.
PINDOWN_EXPORT bool redirect_import(const void* address, const char* name, void* ours) noexcept;
// For every loaded object whose calls by this name reach `real`. Returns whether each now calls ours.
PINDOWN_EXPORT bool redirect_every_import(const char* name, const void* real, void* ours) noexcept;

}  // namespace pindown::job
