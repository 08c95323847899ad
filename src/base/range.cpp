#include "base/range.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace pindown::detail {

size_t page_size() noexcept { return static_cast<size_t>(getpagesize()); }

Range checked_pages(const void* address, size_t length) {
  require(address, "the address");
  if (length == 0) fail(EINVAL, "the length is zero");
  const Range pages = pages_of(address, length);
  if (pages.empty()) fail(EINVAL, length, " bytes at ", address, " wrap around the address space");
  return pages;
}

}  // namespace pindown::detail
