// For a backend that holds pages by plain reference. Unlike a long-term pin, a reference for reading may get
// a page that the process shares, which its next write then replaces.
#pragma once

#include "base/range.hpp"

namespace pindown::detail {

inline constexpr const char* kPageMayBeCopied =
    "a write could replace the pages, as the backend does not declare long-term pins";

// Before the pin: makes those that are present the process's own, as a write would. False if it cannot.
bool unshare_pages(Range pages) noexcept;
// After the pin, which may have brought more in.
bool no_write_copies(Range pages) noexcept;

}  // namespace pindown::detail
