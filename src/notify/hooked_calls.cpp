#include "notify/hooked_calls.hpp"

#include <linux/magic.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/statfs.h>
#include <sys/uio.h>

#include "notify/announcement.hpp"

namespace pindown::detail {
namespace {

#if defined(__x86_64__)
constexpr size_t kSmallestHugePage = size_t{2} << 20;
#else
constexpr size_t kSmallestHugePage = size_t{64} << 10;
#endif

// Any mprotect leaves private pages write-protected. Before Linux 5.19, the next write copies a pinned one.
const bool mprotect_replaces_pages = kernel_is_before("5.19");

std::atomic<Dispatcher*> listener;

Dispatcher* current_listener() {
  Dispatcher* dispatcher = listener.load();
  return dispatcher != nullptr && !dispatcher->inherited() ? dispatcher : nullptr;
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

enum class Advice : uint8_t { harmless, sets_a_flag, discards };

// Advice that is not listed counts as a discard, so that a later kernel's is safe. That includes
// MADV_COLLAPSE, which fails under a watch.
Advice kind_of(uintptr_t advice) {
  constexpr int kCold = 20;
  switch (static_cast<int>(advice)) {
    case MADV_NORMAL:
    case MADV_RANDOM:
    case MADV_SEQUENTIAL:
    case MADV_DONTFORK:
    case MADV_DOFORK:
    case MADV_MERGEABLE:
    case MADV_UNMERGEABLE:
    case MADV_HUGEPAGE:
    case MADV_NOHUGEPAGE:
    case MADV_DONTDUMP:
    case MADV_DODUMP:
    case MADV_WIPEONFORK:
    case MADV_KEEPONFORK:
      return Advice::sets_a_flag;
    case MADV_WILLNEED:
    case kCold:
    case kPageOut:
    case kPopulateRead:
    case kPopulateWrite:
      return Advice::harmless;
    default:
      return Advice::discards;
  }
}

void after_map(Dispatcher& dispatcher, long result, size_t length, bool rounded_up = false,
               int shared_file = -1) {
  if (is_error(result) || length == 0) return;
  const BlockedSignals blocked;
  dispatcher.after_map(pages_of(result, length), rounded_up, shared_file);
}

// Makes a call that takes the mappings in `replaced` away, if it works, and that may map `target`.
long replace(Dispatcher& dispatcher, Range replaced, const SystemCall& call, Proceed* proceed,
             Range target = {}) {
  Announcement announcement(dispatcher, {replaced, Effect::unmap});
  if (target.begin != 0) {
    const BlockedSignals blocked;
    dispatcher.before_map(target);
  }
  const long result = proceed(call);
  announcement.note_unmapped(!is_error(result));
  return result;
}

// Makes a call that changes no page, but that can make a mapping like its neighbour.
long change_flags(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  if (const Range pages = pages_meant(call.arguments[0], call.arguments[1]); !pages.empty()) {
    const BlockedSignals blocked;
    dispatcher.before_flags_change(pages);
  }
  return proceed(call);
}

bool maps_huge_pages(uintptr_t flags, uintptr_t file) {
  if ((flags & MAP_ANONYMOUS) != 0) return (flags & MAP_HUGETLB) != 0;
  struct statfs system {};
  return raw_syscall(SYS_fstatfs, file, &system) == 0 && system.f_type == HUGETLBFS_MAGIC;
}

// The advice came with Linux 5.14. If it runs out of memory it gives up, as MAP_POPULATE does.
void populate(Range pages) {
  const long result = raw_syscall(SYS_madvise, pages.begin, pages.size(), kPopulateWrite);
  if (result == 0 || raw_syscall(SYS_madvise, 0, 0, kPopulateWrite) == 0) return;
  for (uintptr_t page = pages.begin; page < pages.end; page += page_size())
    __atomic_fetch_add(reinterpret_cast<volatile char*>(page), 0, __ATOMIC_RELAXED);
}

long observe_mmap(Dispatcher& dispatcher, SystemCall call, Proceed* proceed) {
  const auto [address, length, protection, flags, file, offset] = call.arguments;
  // A mapping that has pages can no longer join its neighbour, so it gets them a moment later.
  constexpr uintptr_t kHow =
      MAP_TYPE | MAP_ANONYMOUS | MAP_POPULATE | MAP_NONBLOCK | MAP_LOCKED | MAP_HUGETLB;
  const bool populate_later =
      (flags & kHow) == (MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE) && (protection & PROT_WRITE) != 0;
  if (populate_later) call.arguments[3] &= ~uintptr_t{MAP_POPULATE};

  const bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
  const Range target = pages_meant(address, length);
  std::optional<BlockedSignals> once_for_all_steps;
  if (replaces) once_for_all_steps.emplace();
  const long result = replace(dispatcher, replaces ? target : Range(), call, proceed, target);
  const bool shares_a_file = (flags & (MAP_SHARED | MAP_ANONYMOUS)) == MAP_SHARED;
  after_map(dispatcher, result, length, result % kSmallestHugePage == 0 && maps_huge_pages(flags, file),
            shares_a_file ? static_cast<int>(file) : -1);
  once_for_all_steps.reset();
  if (populate_later && !is_error(result)) populate(pages_of(result, length));
  return result;
}

long observe_mremap(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  const auto [address, length, new_length, flags, target, unused] = call.arguments;
  const size_t page = page_size_at(address);
  const BlockedSignals once_for_all_steps;
  long result = 0;
  {
    const Announcement moved(dispatcher, {pages_meant(address, length, page), Effect::unmap});
    const Range replaced = (flags & MREMAP_FIXED) != 0 ? pages_meant(target, new_length, page) : Range();
    result = replace(dispatcher, replaced, call, proceed, replaced);
  }
  after_map(dispatcher, result, pages_meant(0, new_length, page).size());
  return result;
}

long observe_madvise(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  const auto [address, length, advice] = std::tie(call.arguments[0], call.arguments[1], call.arguments[2]);
  if (kind_of(advice) == Advice::harmless) return proceed(call);
  if (kind_of(advice) == Advice::sets_a_flag) return change_flags(dispatcher, call, proceed);
  const Announcement discarded(dispatcher,
                               {pages_meant(address, length, page_size_at(address)), Effect::discard});
  return proceed(call);
}

// Even a call that fails may have changed a part of its range.
long observe_mprotect(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  const long result = change_flags(dispatcher, call, proceed);
  Range pages = pages_meant(call.arguments[0], call.arguments[1]);
  if (!mprotect_replaces_pages || pages.empty()) return result;
  if ((call.arguments[2] & PROT_GROWSDOWN) != 0) pages.begin = 0;
  const BlockedSignals blocked;
  dispatcher.after_write_protection(pages);
  return result;
}

// Only this process can be given advice that discards.
long observe_process_madvise(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  const auto [process, list, count, advice, flags, unused] = call.arguments;
  if (kind_of(advice) != Advice::discards || count > UIO_MAXIOV) return proceed(call);
  const auto for_each_range = [&, list = list, count = count](auto visit) {
    iovec next{};
    for (size_t i = 0; i < count && copy_if_readable(list + i * sizeof(next), next); ++i) {
      const auto address = reinterpret_cast<uintptr_t>(next.iov_base);
      if (const Range pages = pages_meant(address, next.iov_len, page_size_at(address)); !pages.empty())
        visit(pages);
    }
  };
  Range span;
  for_each_range([&](Range pages) { span = span.hull(pages); });
  const Announcement discarded(dispatcher, {span, Effect::discard}, true);
  for_each_range([&](Range pages) {
    if (span.contains(pages)) dispatcher.before_change({pages, Effect::discard});
  });
  return proceed(call);
}

long observe_brk(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  const auto heap_end = [](uintptr_t at) { return pages_of(uintptr_t{0}, at).end; };
  const uintptr_t old_end = heap_end(raw_syscall(SYS_brk, 0));
  const uintptr_t wanted_end = heap_end(call.arguments[0]);
  if (wanted_end == 0) return proceed(call);
  const Announcement shrunk(dispatcher, {{wanted_end, old_end}, Effect::unmap});
  const long result = proceed(call);
  if (wanted_end > old_end && heap_end(raw_syscall(SYS_brk, 0)) == wanted_end)
    after_map(dispatcher, static_cast<long>(old_end), wanted_end - old_end);
  return result;
}

// The kernel sends no event for what a segment replaces. One of huge pages replaces more than its own size.
long observe_shmat(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  const auto [id, address, flags] = std::tie(call.arguments[0], call.arguments[1], call.arguments[2]);
  shmid_ds segment{};
  const bool size_known = raw_syscall(SYS_shmctl, id, IPC_STAT, &segment) == 0;
  const bool replaces = (flags & SHM_REMAP) != 0 && (address % page_size() == 0 || (flags & SHM_RND) != 0);
  const Range replaced = pages_meant(pages_of(address, 1).begin, replaces ? segment.shm_segsz : 0);
  const long result = replace(dispatcher, replaced, call, proceed);
  after_map(dispatcher, result, size_known ? segment.shm_segsz : 1,
            !size_known || result % kSmallestHugePage == 0);
  return result;
}

// The kernel sends no event for these two either.
long observe_shmdt(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  const BlockedSignals once_for_all_steps;
  const Announcement detached(dispatcher, {dispatcher.segment_at(call.arguments[0]), Effect::unmap});
  return proceed(call);
}

long observe_remap_file_pages(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  const Announcement replaced(dispatcher, {pages_of(call.arguments[0], call.arguments[1]), Effect::unmap});
  return proceed(call);
}

// A mapping can have only one userfaultfd, so ours gives way to the program's.
long observe_ioctl(Dispatcher& dispatcher, const SystemCall& call, Proceed* proceed) {
  const auto request = static_cast<unsigned>(call.arguments[1]);
  uffdio_range range{};
  if ((request != UFFDIO_REGISTER && request != UFFDIO_UNREGISTER) ||
      !copy_if_readable(call.arguments[2], range))
    return proceed(call);
  const Announcement given_up(dispatcher, {pages_meant(range.start, range.len), Effect::unmap});
  return proceed(call);
}

}  // namespace

long observe(SystemCall call, Proceed* proceed) {
  Dispatcher* dispatcher = current_listener();
  if (dispatcher == nullptr) return proceed(call);
  switch (call.number) {
    case SYS_mmap:
      return observe_mmap(*dispatcher, call, proceed);
    case SYS_munmap:
      return replace(*dispatcher, pages_meant(call.arguments[0], call.arguments[1]), call, proceed);
    case SYS_mremap:
      return observe_mremap(*dispatcher, call, proceed);
    case SYS_madvise:
      return observe_madvise(*dispatcher, call, proceed);
    case kProcessMadviseNumber:
      return observe_process_madvise(*dispatcher, call, proceed);
    case SYS_brk:
      return observe_brk(*dispatcher, call, proceed);
    case SYS_shmat:
      return observe_shmat(*dispatcher, call, proceed);
    case SYS_shmdt:
      return observe_shmdt(*dispatcher, call, proceed);
    case SYS_remap_file_pages:
      return observe_remap_file_pages(*dispatcher, call, proceed);
    case SYS_mprotect:
      return observe_mprotect(*dispatcher, call, proceed);
    case SYS_ioctl:
      return observe_ioctl(*dispatcher, call, proceed);
    default:
      return proceed(call);
  }
}

void report_calls_to(Dispatcher* dispatcher) noexcept { listener = dispatcher; }

void report_overwrite() noexcept {
  if (Dispatcher* dispatcher = current_listener()) dispatcher->post({kAllAddresses, Effect::unknown});
}

}  // namespace pindown::detail
