// Half-open ranges of addresses.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace pindown::detail {

struct Range {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  [[nodiscard]] size_t size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return begin >= end; }
  [[nodiscard]] void* pointer() const { return reinterpret_cast<void*>(begin); }
  [[nodiscard]] bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
  [[nodiscard]] bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  [[nodiscard]] Range intersection(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  // The smallest range that contains both.
  [[nodiscard]] Range hull(Range other) const {
    if (empty()) return other;
    return {std::min(begin, other.begin), std::max(end, other.end)};
  }
  bool operator==(const Range&) const = default;
};

inline constexpr Range kAllAddresses{0, UINTPTR_MAX};

inline size_t page_size() noexcept {
#if defined(__x86_64__)
  return 4096;  // a miss asks a dozen times
#else
  return static_cast<size_t>(getpagesize());
#endif
}

// What one page of the page table maps.
inline size_t transparent_huge_page_size() noexcept { return page_size() * (page_size() / sizeof(uint64_t)); }

// The pages that hold these bytes. Empty if there are no bytes, or if the pages would wrap.
inline Range pages_of(uintptr_t address, size_t length) noexcept {
  const uintptr_t mask = page_size() - 1;
  uintptr_t end = 0;
  if (length == 0 || __builtin_add_overflow(address, length, &end) || end > ~mask) return {};
  return {address & ~mask, (end + mask) & ~mask};
}

inline Range pages_of(const void* address, size_t length) noexcept {
  return pages_of(reinterpret_cast<uintptr_t>(address), length);
}

// A hash whose high bits depend on all of the address.
inline uint64_t spread(uint64_t address) noexcept { return address * 0x9e37'79b9'7f4a'7c15; }

// As pages_of, for a caller's arguments: throws an Error that says what is wrong with them.
Range checked_pages(const void* address, size_t length);
// Throws unless a device can have these bytes at this address.
void check_iova(const void* address, size_t length, uint64_t iova);

}  // namespace pindown::detail
