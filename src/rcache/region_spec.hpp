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

// The bytes that a caller wants to transfer, unchecked. No region serves them if they are none or wrap
// around.
struct Transfer {
  uintptr_t address;
  size_t length;
  uint64_t iova_offset;  // the device's address, less the process's
  unsigned access;

  // Whether they lie within the `size` bytes below `end`.
  [[nodiscard]] bool within(uintptr_t end, size_t size) const {
    const size_t room = end - address;
    return __builtin_expect(room <= size, 1) != 0 && __builtin_expect(length - 1 < room, 1) != 0;
  }
  [[nodiscard]] Range bytes() const { return {address, address + length}; }
};

// What to register.
struct RegionSpec {
  Range bytes;  // whole pages, unless the request is exact or the backend has no room for them
  uint64_t iova_offset = 0;
  unsigned access = 0;

  [[nodiscard]] bool covers(const RegionSpec& other) const {
    return bytes.contains(other.bytes) && iova_offset == other.iova_offset && grants(access, other.access);
  }
  // What the kernel pins, and the budget counts.
  [[nodiscard]] Range pages() const { return pages_of(bytes.begin, bytes.size()); }
};

class CallersDmabuf;

// An acquire that the fast path did not serve.
struct Request {
  Transfer transfer;
  bool exact = false;
  Range bounds = kAllAddresses;  // the region must stay within these
  const CallersDmabuf* dmabuf = nullptr;
  bool merges = true;
};

}  // namespace pindown::detail
