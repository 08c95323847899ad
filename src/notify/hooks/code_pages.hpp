// Makes and changes pages of code. Safe beneath malloc.
#pragma once

#include <optional>
#include <span>

#include "base/range.hpp"

namespace pindown::detail {

// Where pages of code come from.
struct CodeSource {
  int file = -1;                      // for anonymous ones
  uintptr_t offset_from_address = 0;  // what to add to an address to get the file's offset
  int protection = 0;                 // beside reading and executing
};

// Puts a changed copy in the place of the pages. So other threads run the old code or the new, wherever the
// bytes lie, and no page is ever both writable and executable. False if the system forbids it.
bool write_code(uintptr_t address, std::span<const uint8_t> bytes, const CodeSource& source = {}) noexcept;

// Maps executable pages from which a jump reaches the site. Returns their start, or 0. With `low_bits`, it
// returns an address in them that has those 16 bits, and that has a page of room after it.
uintptr_t map_code_near(uintptr_t site, std::optional<uint16_t> low_bits = std::nullopt) noexcept;

// What that has mapped for such an address.
inline Range pages_mapped_for(uintptr_t address) {
  return pages_of(pages_of(address, 1).begin, 2 * page_size());
}

}  // namespace pindown::detail
