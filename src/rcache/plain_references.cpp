#include "rcache/plain_references.hpp"

#include "notify/maps/page_map.hpp"

namespace pindown::detail {

// A page stays write-protected after a fork even when the child has ended, which the page map does not show.
bool unshare_pages(Range pages) noexcept {
  PageMap map;
  if (!map.open()) return false;
  for (Range run; !(run = map.first_written(pages)).empty(); pages.begin = run.end) {
    if (raw_syscall(SYS_madvise, run.begin, run.size(), kPopulateWrite) != 0) return false;
  }
  return true;
}

bool pages_are_unshared(Range pages) noexcept {
  PageMap map;
  return map.open() && map.none_shared(pages);
}

}  // namespace pindown::detail
