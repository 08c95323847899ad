// The kernel's figures for this process's memory.
#pragma once

#include <string_view>

#include "base/descriptor.hpp"

namespace pindown::detail {

// The first number after these words, or 0.
inline size_t number_after(std::string_view text, std::string_view words) noexcept {
  text.remove_prefix(std::min(text.find_first_of("0123456789", text.find(words)), text.size()));
  size_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return number;
}

// A field of /proc/self/status that is in kB, such as "VmPin:". It is 0 if it cannot be read.
inline size_t bytes_in_status(std::string_view field) noexcept {
  std::array<char, 4096> text;
  const long length = open_to_read("/proc/thread-self/status").read(text.data(), text.size());
  return number_after({text.data(), static_cast<size_t>(std::max(length, 0L))}, field) << 10;
}

}  // namespace pindown::detail
