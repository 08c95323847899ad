#include "notify/hooks/moving_calls.hpp"

namespace pindown::detail {
namespace {

bool is_this_process(uintptr_t id) {
  return static_cast<pid_t>(id) == 0 || static_cast<pid_t>(id) == raw_syscall(SYS_getpid);
}

// The program's list of addresses need not be valid.
[[gnu::no_sanitize_address]] Range hull_of_list(uintptr_t list, size_t count) {
  Range hull;
  for (uintptr_t at = list; count-- != 0 && list % sizeof(at) == 0; at += sizeof(at)) {
    if ((at == list || at % page_size() == 0) && !is_readable(at)) break;
    const Range page = pages_of(*reinterpret_cast<const volatile uintptr_t*>(at), 1);
    if (!page.empty()) hull = hull.hull(page);
  }
  return hull;
}

Range pages_named(const SystemCall& call) {
  constexpr int kCollapse = 25;
  constexpr unsigned kMove = 0b110;  // MPOL_MF_MOVE and MPOL_MF_MOVE_ALL
  const auto [first, second, third, fourth, fifth, sixth] = call.arguments;
  switch (static_cast<int>(call.number)) {
    case SYS_madvise:
      return static_cast<int>(third) == kCollapse ? pages_of(first, second) : Range();
    case SYS_mbind:
      return (sixth & kMove) != 0 ? pages_of(first, second) : Range();
    case SYS_move_pages:  // with no nodes, it only asks where they are
      return fourth != 0 && is_this_process(first) ? hull_of_list(third, second) : Range();
    case SYS_migrate_pages:
      return is_this_process(first) ? kAllAddresses : Range();
    default:
      return {};
  }
}

}  // namespace

Range pages_to_move(const SystemCall& call) noexcept {
  const Range named = pages_named(call);
  const uintptr_t mask = transparent_huge_page_size() - 1;
  return named.empty() ? named : Range{named.begin & ~mask, (named.end - 1) | mask};
}

}  // namespace pindown::detail
