#include "rcache/plain_references.hpp"

#include "notify/maps/mappings.hpp"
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

// A write to a shared mapping copies nothing.
bool no_write_copies(Range pages) noexcept {
  PageMap map;
  if (!map.open()) return false;
  for (Mappings mappings; (pages.begin = map.first_shared(pages)) != pages.end;) {
    const std::optional<Mapping> mapping = mappings.covering_in_full(pages);
    if (!mapping || (mapping->backing != Backing::shared && mapping->backing != Backing::segment))
      return false;
    pages.begin = std::min(mapping->range.end, pages.end);
  }
  return true;
}

}  // namespace pindown::detail
