#include "notify/hooks.hpp"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/uio.h>

#include <mutex>

#include "base/error.hpp"
#include "base/spin_lock.hpp"
#include "base/system.hpp"
#include "notify/entry_patch.hpp"

namespace pindown::detail {
namespace {

enum Hook : size_t {
  kMmap,
  kMunmap,
  kMremap,
  kMadvise,
  kProcessMadvise,
  kBrk,
  kShmat,
  kMprotect,
  kHookCount
};
constexpr std::array<const char*, kHookCount> kNames{
    "mmap", "munmap", "mremap", "madvise", "process_madvise", "brk", "shmat", "mprotect"};

// When another library patches over us, we patch over it in turn, with a new layer of hooks. Each layer goes
// on to what it displaced, so the chain ends even if that library calls our older layer.
constexpr size_t kLayers = 4;
std::array<std::array<EntryPatch, kHookCount>, kLayers> patches;
std::array<void*, kHookCount> functions;  // process_madvise is null before glibc 2.36
std::array<std::atomic<EntryPatch::Word>, kHookCount> known_entries;  // as we last left or tested them
std::atomic<size_t> layers_used;

SpinLock patching;              // keeps another library's mprotect of the entries out of our patching
bool entries_writable = false;  // that library is between its two calls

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
Result proceed(const EntryPatch& patch, long number, Arguments... arguments) {
  if (void* displaced = patch.displaced()) {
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

template <size_t layer>
void* hook_mmap(void* address, size_t length, int protection, int flags, int fd, off_t offset) {
  const Announcement replaced(kMmap, (flags & MAP_FIXED) != 0, address, length, Effect::unmap);
  return proceed<void*>(patches[layer][kMmap], SYS_mmap, address, length, protection, flags, fd, offset);
}

template <size_t layer>
int hook_munmap(void* address, size_t length) {
  const Announcement unmapped(kMunmap, true, address, length, Effect::unmap);
  return proceed<int>(patches[layer][kMunmap], SYS_munmap, address, length);
}

// On both architectures a variadic argument arrives where a declared one would.
template <size_t layer>
void* hook_mremap(void* address, size_t length, size_t new_length, int flags, void* target) {
  if ((flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0) target = nullptr;
  const Announcement moved(kMremap, true, address, length, Effect::unmap);
  const Announcement replaced(kMremap, (flags & MREMAP_FIXED) != 0, target, new_length, Effect::unmap);
  return proceed<void*>(patches[layer][kMremap], SYS_mremap, address, length, new_length, flags, target);
}

template <size_t layer>
int hook_madvise(void* address, size_t length, int advice) {
  const Announcement discarded(kMadvise, !keeps_pages(advice), address, length, Effect::discard);
  return proceed<int>(patches[layer][kMadvise], SYS_madvise, address, length, advice);
}

#if defined(PINDOWN_THREAD_SANITIZER)
// glibc discards the rest of an exiting thread's stack after ThreadSanitizer has let go of the thread, when
// instrumented code would crash. So that one call, known by its range, goes round the hook.
template <size_t layer>
[[clang::disable_sanitizer_instrumentation]] int enter_madvise(void* address, size_t length, int advice) {
  constexpr uintptr_t kSpared = 64 << 10;  // more than glibc leaves below the stack pointer
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (frame - (reinterpret_cast<uintptr_t>(address) + length) < kSpared)
    return static_cast<int>(syscall(SYS_madvise, address, length, advice));
  return hook_madvise<layer>(address, length, advice);
}
#else
template <size_t layer>
constexpr auto enter_madvise = hook_madvise<layer>;
#endif

// Only this process can be given advice that discards. The call's ranges are not read, since a bad pointer
// to them must get EFAULT, so every page counts as changed.
template <size_t layer>
ssize_t hook_process_madvise(int process, const iovec* ranges, size_t count, int advice, unsigned flags) {
  constexpr long kNumber = 440;  // on both architectures
  const Announcement discarded(kProcessMadvise, !keeps_pages(advice), nullptr, SIZE_MAX / 2, Effect::discard);
  return proceed<ssize_t>(patches[layer][kProcessMadvise], kNumber, process, ranges, count, advice, flags);
}

template <size_t layer>
int hook_brk(void* wanted) {
  const uintptr_t old_end = pages_of(uintptr_t{0}, raw_syscall(SYS_brk, 0)).end;
  const uintptr_t new_end = pages_of(uintptr_t{0}, reinterpret_cast<uintptr_t>(wanted)).end;
  const Range cut{new_end, old_end};
  const Announcement shrunk(kBrk, new_end != 0 && !cut.empty(), cut.pointer(), cut.size(), Effect::unmap);
  if (patches[layer][kBrk].displaced() != nullptr) return proceed<int>(patches[layer][kBrk], SYS_brk, wanted);
  *program_break = reinterpret_cast<void*>(raw_syscall(SYS_brk, wanted));
  if (*program_break >= wanted) return 0;
  errno = ENOMEM;
  return -1;
}

template <size_t layer>
void* hook_shmat(int id, const void* address, int flags) {
  shmid_ds segment{};
  const bool replaces = (flags & SHM_REMAP) != 0 && raw_syscall(SYS_shmctl, id, IPC_STAT, &segment) == 0;
  const Announcement replaced(kShmat, replaces, pages_of(address, 1).pointer(), segment.shm_segsz,
                              Effect::unmap);
  return proceed<void*>(patches[layer][kShmat], SYS_shmat, id, address, flags);
}

// This changes no page, but it is how we hear that another library is patching the entries.
template <size_t layer>
int hook_mprotect(void* address, size_t length, int protection) {
  const Range pages = pages_of(address, length);
  const auto call = [&] {
    return proceed<int>(patches[layer][kMprotect], SYS_mprotect, address, length, protection);
  };
  if (std::ranges::none_of(functions, [&](void* entry) { return pages.overlaps(pages_of(entry, 1)); }))
    return call();
  const bool locked = patching.try_lock_patiently();
  entries_writable = (protection & PROT_WRITE) != 0;
  const int result = call();
  if (locked) patching.unlock();
  if (!hooks_intact()) current_listener.load()->after_overwrite();
  return result;
}

template <size_t layer>
std::array<void*, kHookCount> hooks_of_layer() {
  const auto code = [](auto* hook) { return reinterpret_cast<void*>(hook); };
  return {code(hook_mmap<layer>),     code(hook_munmap<layer>),          code(hook_mremap<layer>),
          code(enter_madvise<layer>), code(hook_process_madvise<layer>), code(hook_brk<layer>),
          code(hook_shmat<layer>),    code(hook_mprotect<layer>)};
}

bool entry_is_known(size_t hook) {
  return functions[hook] == nullptr || EntryPatch::first_word(functions[hook]) == known_entries[hook];
}

void note_entry(size_t hook) {
  if (functions[hook] != nullptr) known_entries[hook] = EntryPatch::first_word(functions[hook]);
}

void add_layer() {
  const size_t layer = layers_used;
  if (layer == kLayers) fail(EBUSY, "cannot patch libc: another library keeps patching it too");
  const std::array<std::array<void*, kHookCount>, kLayers> hooks{hooks_of_layer<0>(), hooks_of_layer<1>(),
                                                                 hooks_of_layer<2>(), hooks_of_layer<3>()};
  for (size_t hook = 0; hook < kHookCount; ++hook) {
    if (entry_is_known(hook)) continue;
    patches[layer][hook].apply(functions[hook], hooks[layer][hook]);
    layers_used = layer + 1;
    note_entry(hook);
  }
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
  if (layers_used == 0) {
    void* libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
    if (libc == nullptr) fail(EOPNOTSUPP, "cannot patch libc: the program does not use " LIBC_SO);
    program_break = look_up<void*>(RTLD_DEFAULT, "__curbrk");
    for (size_t hook = 0; hook < kHookCount; ++hook) {
      functions[hook] =
          hook == kProcessMadvise ? dlsym(libc, kNames[hook]) : look_up<void>(libc, kNames[hook]);
    }
    if (functions[kProcessMadvise] == nullptr) dlerror();  // the program's next one should find nothing
  }
  if (hooks_intact()) return;
  const std::unique_lock locked = patching.try_lock_patiently() ? std::unique_lock(patching, std::adopt_lock)
                                                                : std::unique_lock<SpinLock>();
  if (!locked || entries_writable) fail(EAGAIN, "cannot patch libc: another library is patching it");
  const bool all_patched = known_entries.back() != 0;
  if (!all_patched || !prove_hooks_fire()) return add_layer();
  for (size_t hook = 0; hook < kHookCount; ++hook) note_entry(hook);  // that library goes on to our hooks
}

bool prove_hooks_fire() {
  const size_t size = page_size();
  void* page = map_pages(size);
  if (page == nullptr) throw std::bad_alloc();
  proof_hooks = 0;
  proof_page = reinterpret_cast<uintptr_t>(page);
  // Only the announcements count. The calls themselves may fail, as madvise does after mlockall.
  std::ignore = mmap(page, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  madvise(page, size, MADV_DONTNEED);
  std::ignore = mremap(page, size, size, 0);
  munmap(page, size);
  proof_page = 0;
  constexpr unsigned kTried = 1U << kMmap | 1U << kMunmap | 1U << kMremap | 1U << kMadvise;
  return (proof_hooks & kTried) == kTried;
}

bool hooks_intact() noexcept {
  for (size_t hook = 0; hook < kHookCount; ++hook) {
    if (!entry_is_known(hook)) return false;
  }
  return true;
}

}  // namespace pindown::detail
