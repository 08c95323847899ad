// Times as people type them.
#pragma once

#include <string>

namespace pindown::tool {

// Takes a local date with or without a time of day, or a span before now such as "7d" or "2 weeks". A date
// alone stands for its first second, or with `is_an_end` for its last. Returns seconds since 1970, or throws.
double parse_moment(const std::string& option, const std::string& text, bool is_an_end);

}  // namespace pindown::tool
