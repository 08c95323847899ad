// What a caller asks for, and what is registered for it.
#pragma once

#include <pindown/inline.h>

#include <optional>

#include "base/range.hpp"

namespace pindown::detail {

inline constexpr unsigned kRights = PINDOWN_ACCESS_LOCAL_WRITE | PINDOWN_ACCESS_REMOTE_WRITE |
                                    PINDOWN_ACCESS_REMOTE_READ | PINDOWN_ACCESS_REMOTE_ATOMIC |
                                    PINDOWN_ACCESS_MW_BIND;
inline constexpr unsigned kWriteRights =
    PINDOWN_ACCESS_LOCAL_WRITE | PINDOWN_ACCESS_REMOTE_WRITE | PINDOWN_ACCESS_REMOTE_ATOMIC;
static_assert(kRights == PINDOWN_INLINE_RIGHTS);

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
  [[nodiscard]] uint64_t key() const { return pindown_inline_key(address, iova_offset, access); }
  // As a space's hit asks for it, which does not know the host's address.
  [[nodiscard]] Transfer by_guest_address() const {
    return {address + iova_offset, length, PINDOWN_INLINE_IN_SPACE, access};
  }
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
  bool in_one_slot = false;  // of a space, which `bounds` is
  Range piece{};             // of a bulky region, to register in place of its own pages if that works
  // Set if it would rather share another thread's registration. It is Lookup::insertions at the latest
  // search.
  std::optional<uint64_t> searched_at = std::nullopt;

  // A region that spans slots would serve no hit in one of them, so it takes no other's place.
  [[nodiscard]] bool merges() const { return in_one_slot || bounds == kAllAddresses; }
};

}  // namespace pindown::detail
