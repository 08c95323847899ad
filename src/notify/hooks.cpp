#include "notify/hooks.hpp"

#include <sys/mman.h>
#include <sys/uio.h>

#include <mutex>

#include "base/blocked_signals.hpp"
#include "base/error.hpp"
#include "base/range.hpp"
#include "base/spin_lock.hpp"
#include "notify/entry_patch.hpp"
#include "notify/hooked_calls.hpp"
#include "notify/libc_entries.hpp"
#include "notify/syscall_entry.hpp"

namespace pindown::detail {
namespace {

// Where another library's patch led before each layer's, or null.
std::array<std::array<void*, kHookCount>, kHookLayers> displaced;
std::array<std::atomic<EntryPatch::Word>, kHookCount> known_entries;  // as we last left or tested them
size_t layers_used = 0;

SpinLock patching;              // keeps another library's mprotect of the entries out of our patching
bool entries_writable = false;  // that library is between its two calls

// The calls of the proof, and a bit for each that reached its own hook, and any hook.
constexpr std::array<long, 4> kProofNumbers{SYS_mmap, SYS_madvise, SYS_mremap, SYS_munmap};
constexpr unsigned kAllProved = (1U << kProofNumbers.size()) - 1;
std::atomic<uintptr_t> proof_page;
std::atomic<unsigned> proved_at_entry;
std::atomic<unsigned> proved_anywhere;

// Returns what libc would.
long enter(Hook hook, const SystemCall& call, Proceed* proceed) {
  if (call.arguments[0] != 0 && call.arguments[0] == proof_page.load(std::memory_order_relaxed)) {
    const unsigned bit = (1U << (std::ranges::find(kProofNumbers, call.number) - kProofNumbers.begin()));
    proved_anywhere |= bit & kAllProved;
    if (hook != kSyscall) proved_at_entry |= bit & kAllProved;
  }
  const long result = observe(call, proceed);
  if (!is_error(result)) return result;
  errno = static_cast<int>(-result);
  return -1;
}

// Does what the patched function did: the system call, or the hook of a library that was there first. On both
// architectures a function ignores arguments beyond its own, and finds a variadic one where any other is.
template <size_t layer, Hook hook, typename Result>
long proceed(const SystemCall& call) {
  const auto [a, b, c, d, e, f] = call.arguments;
  auto* next = reinterpret_cast<Result (*)(uintptr_t, ...)>(displaced[layer][hook]);
  if (next == nullptr) return raw_syscall(call.number, a, b, c, d, e, f);
  const long result = hook == kSyscall ? next(call.number, a, b, c, d, e, f) : next(a, b, c, d, e, f);
  return result == -1 ? -errno : result;
}

template <size_t layer, Hook hook, typename Result, typename... Arguments>
Result hooked(long number, Arguments... arguments) {
  return static_cast<Result>(enter(hook, {number, {(uintptr_t)arguments...}}, proceed<layer, hook, Result>));
}

// A hook that gives an address returns it as a long, which is in the same register.

template <size_t layer>
long hook_mmap(void* address, size_t length, int protection, int flags, int fd, off_t offset) {
  return hooked<layer, kMmap, long>(SYS_mmap, address, length, static_cast<unsigned>(protection),
                                    static_cast<unsigned>(flags), fd, offset);
}

template <size_t layer>
int hook_munmap(void* address, size_t length) {
  return hooked<layer, kMunmap, int>(SYS_munmap, address, length);
}

template <size_t layer>
long hook_mremap(void* address, size_t length, size_t new_length, int flags, void* target) {
  if ((flags & (MREMAP_FIXED | kRemapWithoutUnmap)) == 0) target = nullptr;
  return hooked<layer, kMremap, long>(SYS_mremap, address, length, new_length, flags, target);
}

template <size_t layer>
int hook_madvise(void* address, size_t length, int advice) {
  return hooked<layer, kMadvise, int>(SYS_madvise, address, length, advice);
}

#if defined(PINDOWN_THREAD_SANITIZER)
// glibc discards the rest of an exiting thread's stack after ThreadSanitizer has let go of the thread, when
// instrumented code would crash. So that one call, known by its range, is left out: it only saves memory.
template <size_t layer>
[[clang::disable_sanitizer_instrumentation]] int enter_madvise(void* address, size_t length, int advice) {
  constexpr uintptr_t kSpared = 64 << 10;  // more than glibc leaves below the stack pointer
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (frame - (reinterpret_cast<uintptr_t>(address) + length) < kSpared) return 0;
  return hook_madvise<layer>(address, length, advice);
}
#else
template <size_t layer>
constexpr auto enter_madvise = hook_madvise<layer>;
#endif

template <size_t layer>
long hook_process_madvise(int process, const iovec* ranges, size_t count, int advice, unsigned flags) {
  return hooked<layer, kProcessMadvise, long>(kProcessMadviseNumber, process, ranges, count, advice, flags);
}

// Unlike the others, libc's function is more than its system call.
template <size_t layer>
int hook_brk(void* wanted) {
  const auto move_break = [](const SystemCall& call) -> long {
    if (displaced[layer][kBrk] != nullptr) return proceed<layer, kBrk, int>(call);
    const uintptr_t reached = raw_syscall(SYS_brk, call.arguments[0]);
    LibcEntries::get().program_break() = reinterpret_cast<void*>(reached);
    return reached >= call.arguments[0] ? 0 : -ENOMEM;
  };
  return static_cast<int>(enter(kBrk, {SYS_brk, {reinterpret_cast<uintptr_t>(wanted)}}, move_break));
}

template <size_t layer>
long hook_shmat(int id, const void* address, int flags) {
  return hooked<layer, kShmat, long>(SYS_shmat, id, address, flags);
}

template <size_t layer>
int hook_shmdt(const void* address) {
  return hooked<layer, kShmdt, int>(SYS_shmdt, address);
}

template <size_t layer>
int hook_remap_file_pages(void* address, size_t length, int protection, size_t page, int flags) {
  return hooked<layer, kRemapFilePages, int>(SYS_remap_file_pages, address, length, protection, page, flags);
}

bool has_an_entry(Range pages) {
  for (size_t hook = 0; hook < kHookCount; ++hook) {
    void* function = LibcEntries::get().function(hook);
    if (function != nullptr && pages.overlaps(pages_of(function, 1))) return true;
  }
  return false;
}

// This is also how we hear that another library is patching the entries.
template <size_t layer>
int hook_mprotect(void* address, size_t length, int protection) {
  const auto call = [&] {
    return hooked<layer, kMprotect, int>(SYS_mprotect, address, length, static_cast<unsigned>(protection));
  };
  if (!has_an_entry(pages_of(address, length))) return call();
  const BlockedSignals blocked;
  const bool locked = patching.try_lock_patiently();
  entries_writable = (protection & PROT_WRITE) != 0;
  const int result = call();
  if (locked) patching.unlock();
  if (!hooks_intact()) report_overwrite();
  return result;
}

template <size_t layer>
int hook_ioctl(int fd, unsigned long request, void* argument) {
  return hooked<layer, kIoctl, int>(SYS_ioctl, fd, request, argument);
}

template <size_t layer>
long hook_syscall(int number, long a, long b, long c, long d, long e, long f) {
  return hooked<layer, kSyscall, long>(number, a, b, c, d, e, f);
}

template <size_t layer>
std::array<void*, kHookCount> hooks_of_layer() {
  const auto code = [](auto* hook) { return reinterpret_cast<void*>(hook); };
  return {code(hook_mmap<layer>),     code(hook_munmap<layer>),          code(hook_mremap<layer>),
          code(enter_madvise<layer>), code(hook_process_madvise<layer>), code(hook_brk<layer>),
          code(hook_shmat<layer>),    code(hook_shmdt<layer>),           code(hook_remap_file_pages<layer>),
          code(hook_mprotect<layer>), code(hook_ioctl<layer>),           code(hook_syscall<layer>)};
}

[[gnu::always_inline]] inline bool entry_is_known(const LibcEntries& libc, size_t hook) {
  void* function = libc.function(hook);
  return function == nullptr || EntryPatch::first_word(function) == known_entries[hook];
}

void note_entry(size_t hook) {
  if (void* function = LibcEntries::get().function(hook))
    known_entries[hook] = EntryPatch::first_word(function);
}

void add_layer() {
  const LibcEntries& libc = LibcEntries::get();
  const size_t layer = layers_used;
  if (layer == kHookLayers) fail(EBUSY, "cannot patch libc: another library keeps patching it too");
  for (size_t hook = 0; hook < kHookCount; ++hook) {
    if (entry_is_known(libc, hook) || EntryPatch::destination(libc.function(hook)) != nullptr) continue;
    if (libc.is_patched(hook))
      fail(EBUSY, "cannot patch libc: a debugger or another library has patched ", LibcEntries::name(hook),
           " in a way that pindown cannot go on to");
  }
  const std::array<std::array<void*, kHookCount>, kHookLayers> hooks{
      hooks_of_layer<0>(), hooks_of_layer<1>(), hooks_of_layer<2>(), hooks_of_layer<3>()};
  for (size_t hook = 0; hook < kHookCount; ++hook) {
    if (entry_is_known(libc, hook)) continue;
    void* next = displaced[layer][hook] = EntryPatch::destination(libc.function(hook));
    void* ours = hooks[layer][hook];
    EntryPatch::apply(libc.function(hook), hook == kSyscall ? route_syscall(layer, ours, next) : ours);
    layers_used = layer + 1;
    note_entry(hook);
  }
}

}  // namespace

void install_hooks() {
  LibcEntries::get().check();
  if (hooks_intact()) return;
  const std::unique_lock locked = patching.try_lock_patiently() ? std::unique_lock(patching, std::adopt_lock)
                                                                : std::unique_lock<SpinLock>();
  if (!locked || entries_writable) fail(EAGAIN, "cannot patch libc: another library is patching it");
  const bool all_patched = known_entries.back() != 0;
  if (!all_patched || !prove_hooks_fire() || proved_at_entry != kAllProved) return add_layer();
  for (size_t hook = 0; hook < kHookCount; ++hook) note_entry(hook);  // that library goes on to our hooks
}

bool prove_hooks_fire() {
  const size_t size = page_size();
  void* page = map_pages(size);
  if (page == nullptr) fail_to_map(size);
  proved_at_entry = proved_anywhere = 0;
  proof_page = reinterpret_cast<uintptr_t>(page);
  // Only reaching a hook counts. The calls themselves may fail, as madvise does after mlockall.
  std::ignore = mmap(page, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  madvise(page, size, MADV_DONTNEED);
  std::ignore = mremap(page, size, size, 0);
  munmap(page, size);
  proof_page = 0;
  return proved_anywhere == kAllProved;
}

bool hooks_intact() noexcept {
  const LibcEntries& libc = LibcEntries::get();
#pragma GCC unroll 16
  for (size_t hook = 0; hook < kHookCount; ++hook) {
    if (!entry_is_known(libc, hook)) return false;
  }
  return true;
}

}  // namespace pindown::detail
