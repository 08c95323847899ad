// Public structs begin with their size and grow at the end, so a caller's may be shorter or longer.
#pragma once

#include <pindown/options.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace pindown::detail {

// A size must end where a field does. Each has eight bytes, but for a pair at the start of the options.
template <typename T>
void check_struct_size(size_t size, size_t least, const char* name) {
  constexpr size_t kMost = 4096;
  const bool ends_a_field = size % sizeof(uint64_t) == 0 ||
                            (std::is_same_v<T, pindown_options> && size == offsetof(pindown_options, flags));
  if (size < least || size > kMost || !ends_a_field)
    fail(EINVAL, name, ".struct_size is ", size, "; set it to sizeof(", name, ")");
}

// Fields that the caller's version lacks are zero. Fields that ours lacks must be.
template <typename T>
T read_sized(const T* given, const char* name, size_t least = sizeof(size_t)) {
  require(given, name);
  check_struct_size<T>(given->struct_size, least, name);
  const auto* bytes = reinterpret_cast<const char*>(given);
  const size_t known = std::min(given->struct_size, sizeof(T));
  if (std::any_of(bytes + known, bytes + given->struct_size, [](char byte) { return byte != 0; })) {
    fail(E2BIG, name, " sets a field that this version of pindown does not know");
  }
  T value{};
  std::memcpy(&value, given, known);
  return value;
}

// Fills as much as the caller's version has, and zeroes what ours lacks.
template <typename T>
void write_sized(T value, T* wanted, const char* name, size_t least = sizeof(size_t)) {
  require(wanted, name);
  check_struct_size<T>(wanted->struct_size, least, name);
  value.struct_size = wanted->struct_size;
  std::memset(wanted, 0, value.struct_size);
  std::memcpy(wanted, &value, std::min(value.struct_size, sizeof(T)));
}

}  // namespace pindown::detail
