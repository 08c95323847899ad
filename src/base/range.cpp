#include "base/range.hpp"

#include "base/error.hpp"

namespace pindown::detail {

Range checked_pages(const void* address, size_t length) {
  require(address, "the address");
  if (length == 0) fail(EINVAL, "the length is zero");
  const Range pages = pages_of(address, length);
  if (pages.empty()) fail(EINVAL, length, " bytes at ", address, " wrap around the address space");
  return pages;
}

void check_iova(const void* address, size_t length, uint64_t iova) {
  if ((iova - reinterpret_cast<uintptr_t>(address)) % page_size() != 0) {
    fail(EINVAL, "the iova 0x", std::hex, iova, " and the address ", address, " have different page offsets");
  }
  if (pages_of(iova, length).empty()) {
    fail(EINVAL, length, " bytes at iova 0x", std::hex, iova, " wrap around the device's address space");
  }
}

}  // namespace pindown::detail
