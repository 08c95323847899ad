#include "notify/hooks.hpp"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "base/error.hpp"
#include "base/system.hpp"
#include "notify/entry_patch.hpp"

namespace pindown::detail {
namespace {

enum Hook : size_t { kMmap, kMunmap, kMremap, kMadvise, kBrk, kShmat, kHookCount };

std::array<EntryPatch, kHookCount> patches;
std::atomic<HookListener*> current_listener;
void** program_break;  // glibc's own record of it, which sbrk reads

std::atomic<uintptr_t> proof_page;
std::atomic<unsigned> proof_hooks;  // a bit for each hook that announced that page

// Tells the listener of a change before it is made, and keeps it in flight until the hook returns.
class Announcement {
 public:
  Announcement(Hook hook, bool applies, const void* address, size_t length, Effect effect) noexcept {
    if (!applies) return;
    const Range pages = pages_of(address, length);
    if (pages.empty() || pages.pointer() != address) return;  // the kernel will refuse the call
    if (pages.begin == proof_page.load(std::memory_order_relaxed)) proof_hooks |= 1U << hook;
    listener_ = current_listener.load();
    ticket_ = listener_->before_change({pages, effect});
  }
  Announcement(const Announcement&) = delete;
  Announcement& operator=(const Announcement&) = delete;
  ~Announcement() {
    if (listener_ != nullptr) listener_->after_change(ticket_);
  }

 private:
  HookListener* listener_ = nullptr;
  InFlight::Ticket ticket_ = 0;
};

// Does what the patched function did: the system call, or the hook of a library that was there first.
template <typename Result, typename... Arguments>
Result proceed(Hook hook, long number, Arguments... arguments) {
  if (void* displaced = patches[hook].displaced()) {
    return reinterpret_cast<Result (*)(Arguments...)>(displaced)(arguments...);
  }
  long result = raw_syscall(number, arguments...);
  if (is_error(result)) errno = static_cast<int>(-std::exchange(result, -1));
  return (Result)result;  // a pointer or an integer
}

// Advice that is not listed counts as a discard, so that a later kernel's is safe.
bool keeps_pages(int advice) {
  constexpr int kCold = 20, kPageOut = 21, kPopulateRead = 22, kPopulateWrite = 23, kCollapse = 25;
  switch (advice) {
    case MADV_NORMAL:
    case MADV_RANDOM:
    case MADV_SEQUENTIAL:
    case MADV_WILLNEED:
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
    case kCold:
    case kPageOut:
    case kPopulateRead:
    case kPopulateWrite:
    case kCollapse:
      return true;
    default:
      return false;
  }
}

void* hook_mmap(void* address, size_t length, int protection, int flags, int fd, off_t offset) {
  const Announcement replaced(kMmap, (flags & MAP_FIXED) != 0, address, length, Effect::unmap);
  return proceed<void*>(kMmap, SYS_mmap, address, length, protection, flags, fd, offset);
}

int hook_munmap(void* address, size_t length) {
  const Announcement unmapped(kMunmap, true, address, length, Effect::unmap);
  return proceed<int>(kMunmap, SYS_munmap, address, length);
}

// On both architectures a variadic argument arrives where a declared one would.
void* hook_mremap(void* address, size_t length, size_t new_length, int flags, void* target) {
  if ((flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0) target = nullptr;
  const Announcement moved(kMremap, true, address, length, Effect::unmap);
  const Announcement replaced(kMremap, (flags & MREMAP_FIXED) != 0, target, new_length, Effect::unmap);
  return proceed<void*>(kMremap, SYS_mremap, address, length, new_length, flags, target);
}

int hook_madvise(void* address, size_t length, int advice) {
  const Announcement discarded(kMadvise, !keeps_pages(advice), address, length, Effect::discard);
  return proceed<int>(kMadvise, SYS_madvise, address, length, advice);
}

int hook_brk(void* wanted) {
  const uintptr_t old_end = pages_of(uintptr_t{0}, raw_syscall(SYS_brk, 0)).end;
  const uintptr_t new_end = pages_of(uintptr_t{0}, reinterpret_cast<uintptr_t>(wanted)).end;
  const Range cut{new_end, old_end};
  const Announcement shrunk(kBrk, new_end != 0 && !cut.empty(), cut.pointer(), cut.size(), Effect::unmap);
  if (patches[kBrk].displaced() != nullptr) return proceed<int>(kBrk, SYS_brk, wanted);
  *program_break = reinterpret_cast<void*>(raw_syscall(SYS_brk, wanted));
  if (*program_break >= wanted) return 0;
  errno = ENOMEM;
  return -1;
}

void* hook_shmat(int id, const void* address, int flags) {
  shmid_ds segment{};
  const bool replaces = (flags & SHM_REMAP) != 0 && raw_syscall(SYS_shmctl, id, IPC_STAT, &segment) == 0;
  const Announcement replaced(kShmat, replaces, pages_of(address, 1).pointer(), segment.shm_segsz,
                              Effect::unmap);
  return proceed<void*>(kShmat, SYS_shmat, id, address, flags);
}

template <typename Function>
Function* look_up(void* scope, const char* name) {
  void* symbol = dlsym(scope, name);
  if (symbol == nullptr) fail(EOPNOTSUPP, "cannot patch libc: it has no ", name);
  return reinterpret_cast<Function*>(symbol);
}

}  // namespace

void install_hooks(HookListener& listener) {
  current_listener = &listener;
  if (patches.back().applied()) return;
  void* libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  if (libc == nullptr) fail(EOPNOTSUPP, "cannot patch libc: the program does not use " LIBC_SO);
  program_break = look_up<void*>(RTLD_DEFAULT, "__curbrk");
  const auto patch = [libc](Hook hook, const char* name, auto* target) {
    if (!patches[hook].applied())
      patches[hook].apply(look_up<void>(libc, name), reinterpret_cast<void*>(target));
  };
  patch(kMmap, "mmap", hook_mmap);
  patch(kMunmap, "munmap", hook_munmap);
  patch(kMremap, "mremap", hook_mremap);
  patch(kMadvise, "madvise", hook_madvise);
  patch(kBrk, "brk", hook_brk);
  patch(kShmat, "shmat", hook_shmat);
}

bool prove_hooks_fire() {
  const size_t size = page_size();
  void* page = map_pages(size);
  if (page == nullptr) throw std::bad_alloc();
  proof_hooks = 0;
  proof_page = reinterpret_cast<uintptr_t>(page);
  const bool called = mmap(page, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page &&
                      madvise(page, size, MADV_DONTNEED) == 0 && mremap(page, size, size, 0) == page;
  munmap(page, size);
  proof_page = 0;
  return called && proof_hooks == (1U << kMmap | 1U << kMunmap | 1U << kMremap | 1U << kMadvise);
}

bool hooks_intact() noexcept {
  return std::all_of(patches.begin(), patches.end(), [](const EntryPatch& patch) { return patch.intact(); });
}

}  // namespace pindown::detail
