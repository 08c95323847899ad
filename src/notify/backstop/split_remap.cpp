#include "notify/backstop/split_remap.hpp"

#include <span>

#include "base/page_vector.hpp"
#include "notify/maps/mappings.hpp"

namespace pindown::detail {
namespace {

bool find_pieces(Range range, PageVector<Range>& pieces) {
  Mappings mappings;
  std::optional<int> protection;
  while (!range.empty()) {
    const std::optional<Mapping> mapping = mappings.covering_in_full(range);
    if (!mapping || mapping->backing != Backing::anonymous || mapping->file != Mapping::File() ||
        (protection && protection != mapping->protection) ||
        !pieces.push_back(range.intersection(mapping->range)))
      return false;
    protection = mapping->protection;
    range.begin = mapping->range.end;
  }
  return pieces.size() > 1;
}

}  // namespace

long remap_in_pieces(Range old, size_t new_size, unsigned flags, uintptr_t target) noexcept {
  const Range kept{old.begin, old.begin + std::min(old.size(), new_size)};
  const size_t growth = new_size - kept.size();
  PageVector<Range> pieces;
  if (!find_pieces(kept, pieces)) return -EFAULT;
  const Range last = pieces.end()[-1];

  const bool reserves = (flags & MREMAP_FIXED) == 0;
  if (reserves && (flags & kRemapWithoutUnmap) == 0) {
    const long grown = raw_syscall(SYS_mremap, last.begin, last.size(), last.size() + growth, 0);
    if (!is_error(grown)) return static_cast<long>(old.begin);
    if (grown != -ENOMEM || (flags & MREMAP_MAYMOVE) == 0) return grown;
  }
  if (reserves) target = raw_syscall(SYS_mmap, 0, new_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (is_error(static_cast<long>(target))) return static_cast<long>(target);

  // The last piece goes first: it grows, so it is the one that a limit can stop.
  constexpr unsigned kMove = MREMAP_MAYMOVE | MREMAP_FIXED;
  const uintptr_t shift = target - old.begin;
  for (const Range* piece = pieces.end(); piece-- != pieces.begin();) {
    const size_t size = piece->size() + (*piece == last ? growth : 0);
    const long moved =
        raw_syscall(SYS_mremap, piece->begin, piece->size(), size, flags | kMove, piece->begin + shift);
    if (!is_error(moved)) continue;
    for (const Range& back : std::span(piece + 1, static_cast<const Range*>(pieces.end())))
      raw_syscall(SYS_mremap, back.begin + shift, back.size(), back.size(), kMove, back.begin);
    if (reserves) raw_syscall(SYS_munmap, target, new_size);
    return moved;
  }
  if (kept != old) raw_syscall(SYS_munmap, kept.end, old.end - kept.end);
  return static_cast<long>(target);
}

}  // namespace pindown::detail
