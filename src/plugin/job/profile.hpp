// Which of the program's calls cause registrations, under PINDOWN_PROFILE. Without that, these do nothing.
#pragma once

#include <cstdint>

#include "base/range.hpp"
#include "plugin/job/json_text.hpp"

namespace pindown::job::profile {

// On the thread that has registered.
void note_registration(uintptr_t address, uint64_t bytes, uint64_t nanoseconds) noexcept;
// For the latest that began in this page. `cause` is a pindown_end_cause, and only the first counts.
void note_end(uintptr_t address, unsigned cause) noexcept;
// For the one that has these pages.
void note_change(detail::Range pages) noexcept;

// The costliest few, or null.
JsonText call_sites();

}  // namespace pindown::job::profile
