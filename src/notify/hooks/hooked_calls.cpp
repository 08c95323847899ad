#include "notify/hooks/hooked_calls.hpp"

#include <linux/magic.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#include "base/chores.hpp"
#include "notify/backstop/split_remap.hpp"

namespace pindown::detail {
namespace {

#if defined(__x86_64__)
constexpr size_t kSmallestHugePage = size_t{2} << 20;
#else
constexpr size_t kSmallestHugePage = size_t{64} << 10;
#endif

// Any mprotect leaves private pages write-protected. Before Linux 5.19, the next write copies a pinned one.
const bool mprotect_replaces_pages = kernel_is_before("5.19");
const bool can_fill = !kernel_is_before("5.14");

long make(const SystemCall& call) {
  const auto [a, b, c, d, e, f] = call.arguments;
  return raw_syscall(call.number, a, b, c, d, e, f);
}

// The kernel refuses some namespaces to a process with a second thread.
long enter_namespace(const SystemCall& call) {
  long result = make(call);
  if (result != -EINVAL && result != -EUSERS) return result;
  const int saved = errno;
  Chores::pause(true);
  result = make(call);
  Chores::pause(false);
  errno = saved;
  return result;
}

// The pages that the kernel takes a call to mean. Empty if it will refuse the call.
Range pages_meant(uintptr_t address, size_t length, size_t page = page_size()) {
  const Range pages = pages_of(address, (length + page - 1) & ~(page - 1));
  return pages.begin == address ? pages : Range();
}

// The size of the hugetlb page that begins at the address, or else of a plain page. An mremap that asks for
// no change is refused only within such a page.
size_t page_size_at(uintptr_t address) {
  size_t size = page_size();
  if (address == 0 || address % kSmallestHugePage != 0) return size;
  while (address % (2 * size) == 0 && raw_syscall(SYS_mremap, address + size, 1, 1) == -EINVAL) size *= 2;
  return size;
}

Range pages_advised(uintptr_t address, size_t length) {
  return pages_meant(address, length, page_size_at(address));
}

bool maps_huge_pages(uintptr_t flags, uintptr_t file) {
  if ((flags & MAP_ANONYMOUS) != 0) return (flags & MAP_HUGETLB) != 0;
  struct statfs system {};
  return raw_syscall(SYS_fstatfs, file, &system) == 0 && system.f_type == HUGETLBFS_MAGIC;
}

// For a new mapping that the kernel may have made longer than was asked.
Range whole_of(uintptr_t address, size_t length) {
  const Range asked = pages_of(address, length);
  const std::optional<Mapping> mapping = Mappings().covering(asked);
  return asked.hull(mapping ? Range{address, mapping->range.end} : asked);
}

bool allows_access(uintptr_t protection) { return (protection & (PROT_READ | PROT_WRITE)) != 0; }

// Truncating a loaded object would crash the program anyway, so its data counts as private.
Effect effect_of_map(uintptr_t protection, uintptr_t flags) {
  if ((flags & MAP_TYPE) != MAP_PRIVATE || (flags & (MAP_ANONYMOUS | MAP_DENYWRITE)) == 0)
    return Effect::map_other;
  return allows_access(protection) ? Effect::map_private : Effect::map_reserved;
}

}  // namespace

HookedCalls::Result HookedCalls::observe(const SystemCall& call) noexcept {
  const auto [first, second, third, fourth, fifth, sixth] = call.arguments;
  switch (static_cast<int>(call.number)) {
    case SYS_mmap:
      return observe_mmap(call);
    case SYS_munmap:
      return observe_unmap(call, pages_meant(first, second));
    case SYS_shmdt:
      return observe_release(call, Mappings().segment_at(first));
    case SYS_remap_file_pages:
      return observe_unmap(call, pages_of(first, second));
    case SYS_mremap:
      return observe_mremap(call);
    case SYS_madvise:
      if (advice_discards(third)) return observe_discard(call, pages_advised(first, second));
      backstop_.keep_joined(pages_meant(first, second));  // the advice may make a mapping like its neighbour
      return std::nullopt;
    case kProcessMadviseNumber:
      return observe_process_madvise(call);
    case SYS_mprotect:
    case SYS_pkey_mprotect:
      return observe_mprotect(call);
    case SYS_brk:
      return observe_brk(call);
    case SYS_shmat:
      return observe_shmat(call);
    case SYS_ioctl:  // a mapping can have only one userfaultfd, so ours gives way to the program's
      if (uffdio_range range{}; backstop_.starts() != 0 && copy_if_readable(third, range))
        return observe_discard(call, pages_meant(range.start, range.len));
      return std::nullopt;
    case kRingSetupNumber:
      rings_.before_setup(second);
      return std::nullopt;
    case kRingEnterNumber:
      if (static_cast<unsigned>(second) != 0) rings_.before_submit();
      return std::nullopt;
    case SYS_unshare:
    case SYS_setns:
      return enter_namespace(call);
    default:
      return std::nullopt;
  }
}

bool HookedCalls::before_unmap(Range range) noexcept {
  if (range.empty()) return false;
  const bool was_private = dispatcher_.report({range, Effect::unmap, origin_});
  backstop_.disarm(range);
  rings_.before_unmap(range);
  return was_private;
}

// The address may have a new mapping already. To forget what that is costs only a question to the kernel.
void HookedCalls::after_unmap(Range range, bool still_mapped) noexcept {
  dispatcher_.report({range, Effect::unmap, origin_});
  if (still_mapped) backstop_.keep_joined(range);
}

void HookedCalls::after_map(Range range, Effect effect) noexcept {
  dispatcher_.report({range, effect});
  backstop_.keep_joined(range);
}

void HookedCalls::before_discard(Range range) noexcept {
  dispatcher_.report({range, Effect::discard, origin_});
  backstop_.disarm(range);
}

void HookedCalls::after_discard(Range range) noexcept {
  dispatcher_.report({range, Effect::discard, origin_});
  backstop_.keep_joined(range);
  if (code_.overlaps(range)) code_.examine(range);  // a file's pages have come back, without their hooks
}

HookedCalls::Result HookedCalls::observe_mmap(const SystemCall& call) noexcept {
  const auto [address, length, protection, flags, file, offset] = call.arguments;
  const bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
  const Range replaced = replaces ? pages_meant(address, length) : Range();
  before_unmap(replaced);
  constexpr uintptr_t kFilled = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
  // A mapping that has pages can no longer join an armed neighbour, so it gets them afterwards.
  const bool fills_later = (flags & ~(MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_NORESERVE)) == kFilled &&
                           (protection & PROT_WRITE) != 0 && backstop_.starts() != 0 && can_fill;
  SystemCall made = call;
  if (fills_later) made.arguments[3] &= ~uintptr_t{MAP_POPULATE};
  const long result = code_.unmapping(replaced, [&] { return make(made); });
  if (is_error(result)) {
    after_unmap(replaced, true);
    return result;
  }
  const bool rounded = result % kSmallestHugePage == 0 && maps_huge_pages(flags, file);
  const Range range = rounded ? whole_of(result, length) : pages_of(result, length);
  after_map(range, effect_of_map(protection, flags));
  if (fills_later) raw_syscall(SYS_madvise, range.begin, range.size(), kPopulateWrite);
  code_.after_map(range, static_cast<int>(protection), static_cast<int>(flags), static_cast<int>(file));
  if ((flags & MAP_ANONYMOUS) == 0) rings_.after_map(range, static_cast<int>(file), offset);
  return result;
}

HookedCalls::Result HookedCalls::observe_unmap(const SystemCall& call, Range range) noexcept {
  before_unmap(range);
  // A thread that unmaps its own stack could not come back through the hook.
  if (range.overlaps(pages_of(&call, sizeof(call)))) return std::nullopt;
  const long result = code_.unmapping(range, [&] { return make(call); });
  after_unmap(range, is_error(result));
  return result;
}

// A heap or a segment has no hooks and no ring. The range may be far too wide, so none is forgotten there.
HookedCalls::Result HookedCalls::observe_release(const SystemCall& call, Range range) noexcept {
  dispatcher_.report({range, Effect::unmap, origin_});
  backstop_.disarm(range);
  const long result = make(call);
  after_unmap(range, false);
  return result;
}

HookedCalls::Result HookedCalls::observe_mremap(const SystemCall& call) noexcept {
  const auto [address, length, new_length, all_flags, target, unused] = call.arguments;
  const auto flags = static_cast<unsigned>(all_flags);
  const size_t page = page_size_at(address);
  const Range old = pages_meant(address, length, page);
  const size_t new_size = pages_meant(0, new_length, page).size();
  const bool may_stay = (flags & ~MREMAP_MAYMOVE) == 0 && !old.empty() && new_size != 0;
  if (may_stay && new_size <= old.size()) return observe_unmap(call, {old.begin + new_size, old.end});

  // Most growth is in place, which changes no page.
  if (may_stay && raw_syscall(SYS_mremap, address, length, new_length, 0) == static_cast<long>(address)) {
    const bool is_private = dispatcher_.report({old, Effect::none});
    after_map({old.end, old.begin + new_size}, is_private ? Effect::map_private : Effect::map_other);
    if (code_.overlaps(old)) code_.examine({old.end, old.begin + new_size});
    return static_cast<long>(address);
  }
  const Range replaced = (flags & MREMAP_FIXED) != 0 ? pages_meant(target, new_length, page) : Range();
  const bool was_private = before_unmap(old);
  before_unmap(replaced);
  const bool moves_code = code_.overlaps(old);
  long result = code_.unmapping(moves_code ? old : replaced, [&] { return make(call); });
  if (result == -EFAULT && backstop_.starts() != 0) result = remap_in_pieces(old, new_size, flags, target);
  after_unmap(old, is_error(result) || (flags & kRemapWithoutUnmap) != 0);
  if (is_error(result)) {
    after_unmap(replaced, true);
    return result;
  }
  const Range moved = pages_of(result, new_size);
  after_map(moved, was_private ? Effect::map_private : Effect::map_other);
  if (moves_code) {
    code_.unmapping(replaced, [] { return 0L; });
    code_.examine(moved);
  }
  return result;
}

HookedCalls::Result HookedCalls::observe_discard(const SystemCall& call, Range range) noexcept {
  before_discard(range);
  const long result = make(call);
  after_discard(range);
  return result;
}

// Only this process can be given advice that discards.
HookedCalls::Result HookedCalls::observe_process_madvise(const SystemCall& call) noexcept {
  const auto [process, list, count, advice, flags, unused] = call.arguments;
  if (!advice_discards(advice) || count > UIO_MAXIOV) return std::nullopt;
  const auto for_each_range = [&, list = list, count = count](auto step) {
    iovec next{};
    for (size_t i = 0; i < count && copy_if_readable(list + i * sizeof(next), next); ++i)
      (this->*step)(pages_advised(reinterpret_cast<uintptr_t>(next.iov_base), next.iov_len));
  };
  for_each_range(&HookedCalls::before_discard);
  const long result = make(call);
  for_each_range(&HookedCalls::after_discard);
  return result;
}

// Even a call that fails may have changed a part of its range.
HookedCalls::Result HookedCalls::observe_mprotect(const SystemCall& call) noexcept {
  const auto protection = static_cast<int>(call.arguments[2]);
  const Range pages = pages_meant(call.arguments[0], call.arguments[1]);
  backstop_.keep_joined(pages);
  const long result = make(call);
  if (pages.empty() || result == -EINVAL) return result;
  const bool allowed = result == 0 && allows_access(protection);
  dispatcher_.report({pages, allowed ? Effect::allow_access : Effect::forbid_access});
  if (mprotect_replaces_pages)
    dispatcher_.report({{(protection & PROT_GROWSDOWN) != 0 ? 0 : pages.begin, pages.end}, Effect::discard});
  code_.after_protect(pages, protection);
  return result;
}

HookedCalls::Result HookedCalls::observe_brk(const SystemCall& call) noexcept {
  const auto heap_end = [](uintptr_t at) { return pages_of(uintptr_t{0}, at).end; };
  const uintptr_t wanted_end = heap_end(call.arguments[0]);
  if (wanted_end == 0) return std::nullopt;
  const uintptr_t old_end = heap_end(raw_syscall(SYS_brk, 0));
  if (wanted_end < old_end) return observe_release(call, {wanted_end, old_end});
  const long result = make(call);
  after_map({old_end, heap_end(result)}, Effect::map_private);
  return result;
}

// A segment of huge pages replaces more than its own size.
HookedCalls::Result HookedCalls::observe_shmat(const SystemCall& call) noexcept {
  const auto [id, address, flags] = std::tie(call.arguments[0], call.arguments[1], call.arguments[2]);
  shmid_ds segment{};
  raw_syscall(SYS_shmctl, id, IPC_STAT, &segment);
  const Range replaced = pages_of(address, (flags & SHM_REMAP) != 0 ? segment.shm_segsz : 0);
  before_unmap(replaced);
  const long result = code_.unmapping(replaced, [&] { return make(call); });
  if (is_error(result)) {
    after_unmap(replaced, true);
    return result;
  }
  const Range range = whole_of(result, std::max<size_t>(segment.shm_segsz, 1));
  after_map(range, Effect::map_other);
  code_.after_map(range, (flags & SHM_EXEC) != 0 ? PROT_EXEC : 0, MAP_ANONYMOUS, -1);
  return result;
}

}  // namespace pindown::detail
