// Text from outside, made safe for a terminal.
#pragma once

#include <boost/locale/utf.hpp>
#include <cstdio>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace pindown::detail {

// Control characters, other than those to `keep`, and bytes that are not UTF-8 become question marks.
inline std::string printable(std::string_view text, std::string_view keep = "") {
  std::string plain;
  for (const char* next = text.begin(); next != text.end();) {
    const char* const start = next;
    const uint32_t letter = boost::locale::utf::utf_traits<char>::decode(next, text.end());
    const bool is_valid = boost::locale::utf::is_valid_codepoint(letter);
    const bool is_control = letter < 0x20 || (letter >= 0x7f && letter <= 0x9f);
    if (!is_valid) next = start + 1;
    if (is_valid && (!is_control || keep.find(*start) != std::string_view::npos)) {
      plain.append(start, next);
    } else {
      plain += '?';
    }
  }
  return plain;
}

// In one write, so that the lines of a job's ranks do not mix.
template <typename... Parts>
void warn(const Parts&... parts) noexcept try {
  std::fputs(printable(text_of("pindown: ", parts..., '\n'), "\n").c_str(), stderr);
} catch (const std::bad_alloc&) {
  std::fputs("pindown: there is no memory for the text of a warning\n", stderr);
}

}  // namespace pindown::detail
