// What a caller asks for, and what is registered for it.
#pragma once

#include <pindown/pindown.h>

#include "base/range.hpp"

namespace pindown::detail {

inline constexpr unsigned kRights = PINDOWN_ACCESS_LOCAL_WRITE | PINDOWN_ACCESS_REMOTE_WRITE |
                                    PINDOWN_ACCESS_REMOTE_READ | PINDOWN_ACCESS_REMOTE_ATOMIC |
                                    PINDOWN_ACCESS_MW_BIND;

// Whether what was granted has all the rights that are wanted, and the same modes.
inline bool grants(uint64_t granted, unsigned wanted) { return (wanted | (granted & kRights)) == granted; }

// Bytes that a caller would transfer. They may be none, or wrap around, and then nothing serves them.
struct Use {
  uintptr_t address;
  size_t length;
  uint64_t delta;  // iova - addr
  unsigned access;

  // Whether they lie within the `size` bytes below `end`.
  [[nodiscard]] bool within(uintptr_t end, size_t size) const {
    const size_t room = end - address;
    return __builtin_expect(room <= size, 1) != 0 && __builtin_expect(length - 1 < room, 1) != 0;
  }
};

// What to register.
struct Shape {
  Range range;
  uint64_t delta = 0;
  unsigned access = 0;

  [[nodiscard]] bool serves(const Shape& other) const {
    return range.contains(other.range) && delta == other.delta && grants(access, other.access);
  }
  [[nodiscard]] Use use() const { return {range.begin, range.size(), delta, access}; }
  [[nodiscard]] size_t pinned_bytes() const { return pages_of(range.begin, range.size()).size(); }
};

struct Request {
  const void* address = nullptr;
  size_t length = 0;
  uint64_t delta = 0;
  unsigned access = 0;
  bool exact = false;
  Range bounds = kAllAddresses;  // merging stays within these
};

}  // namespace pindown::detail
