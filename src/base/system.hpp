// System calls that bypass libc. All of it is safe beneath malloc.
#pragma once

#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace pindown::detail {

// Each system call of ours is followed by these bytes, which do nothing. The scan then gives it no hook.
#if defined(__x86_64__)
inline constexpr size_t kSystemCallBytes = 2;
#define PINDOWN_OWN_CALL_MARK 0x6e64697000841f0f  // a long nop
#else
inline constexpr size_t kSystemCallBytes = 4;
#define PINDOWN_OWN_CALL_MARK 0xf28d2e1ff28dcc9f  // two moves to the zero register
#endif
inline constexpr uint64_t kOwnCallMark = PINDOWN_OWN_CALL_MARK;
#define PINDOWN_TEXT_OF_(word) #word
#define PINDOWN_TEXT_OF(word) PINDOWN_TEXT_OF_(word)
#define PINDOWN_MARKED(instruction) instruction "; .quad " PINDOWN_TEXT_OF(PINDOWN_OWN_CALL_MARK) "\n"

#if defined(PINDOWN_THREAD_SANITIZER)
// ThreadSanitizer cannot see that the kernel orders an unmap before the next mapping at that address.
extern "C" void __tsan_acquire(void*), __tsan_release(void*);
struct MappingOrder {
  ~MappingOrder() {
    if (number == SYS_mmap) __tsan_acquire(&address_space);
  }
  explicit MappingOrder(long call) : number(call) {
    if (number == SYS_munmap || number == SYS_mremap) __tsan_release(&address_space);
  }
  static inline char address_space;
  const long number;
};
#endif

// Returns the kernel's own result, a negative errno on failure. Leaves errno alone, and is no
// cancellation point. No monitor's hook sees it, so it may change only memory of our own.
template <typename... Arguments>
long raw_syscall(long number, Arguments... arguments) noexcept {
  const std::array<long, 6> word{(long)arguments...};  // pointers and integers alike
#if defined(PINDOWN_THREAD_SANITIZER)
  const MappingOrder order(number);
#endif
#if defined(__x86_64__)
  long result = number;
  // The moves are inside the statement because a call, such as a sanitizer's, clobbers register variables.
  asm volatile("mov %4, %%r10; mov %5, %%r8; mov %6, %%r9;" PINDOWN_MARKED("syscall")
               : "+a"(result)
               : "D"(word[0]), "S"(word[1]), "d"(word[2]), "g"(word[3]), "g"(word[4]), "g"(word[5])
               : "rcx", "r8", "r9", "r10", "r11", "memory");
  return result;
#elif defined(__aarch64__)
  long result = 0;
  asm volatile("mov x8, %1; ldp x0, x1, [%2]; ldp x2, x3, [%2, 16]; ldp x4, x5, [%2, 32];" PINDOWN_MARKED(
                   "svc 0") "mov %0, x0"
               : "=r"(result)
               : "r"(number), "r"(word.data())
               : "x0", "x1", "x2", "x3", "x4", "x5", "x8", "memory");
  return result;
#else
  const int saved = errno;
  long result = syscall(number, word[0], word[1], word[2], word[3], word[4], word[5]);
  if (result == -1) result = -errno;
  errno = saved;
  return result;
#endif
}

// What older headers lack. Whether the kernel has it is found at run time.
inline constexpr int kRemapWithoutUnmap = 4;  // MREMAP_DONTUNMAP, from Linux 5.7
inline constexpr int kPageOut = 21;           // this advice is from 5.4
inline constexpr int kPopulateRead = 22;      // this advice and the next are from 5.14
inline constexpr int kPopulateWrite = 23;

// For behaviour that no call reveals. Distributions backport, so assume only the worse of an older kernel.
inline bool kernel_is_before(const char* release) noexcept {
  utsname system{};
  return raw_syscall(SYS_uname, &system) == 0 && strverscmp(system.release, release) < 0;
}

inline bool is_error(long result) { return result < 0 && result > -4096; }

// Whether the eight bytes at this address can be read. The call is refused either way, but for one reason
// or the other.
inline bool is_readable(uintptr_t address) noexcept {
  return address != 0 && raw_syscall(SYS_rt_sigprocmask, -1, address, nullptr, sizeof(uint64_t)) == -EINVAL;
}

// False if the object at this address, which need not be valid, cannot be read. It may lie anywhere, so no
// sanitizer may judge the read.
template <typename T>
[[gnu::no_sanitize_address]] bool copy_if_readable(uintptr_t address, T& copy) noexcept {
  constexpr uintptr_t kWord = sizeof(uint64_t);
  if (!is_readable(address & -kWord) || !is_readable((address + sizeof(T) - 1) & -kWord)) return false;
  for (size_t i = 0; i < sizeof(T); ++i)
    reinterpret_cast<char*>(&copy)[i] = reinterpret_cast<const volatile char*>(address)[i];
  return true;
}

// A hint for mmap, far from the program's mappings.
uintptr_t address_apart(size_t bytes) noexcept;
// Maps private memory far from the program's mappings, so that it neither joins one nor changes where the
// next one goes. Returns the kernel's result. No hook of ours or of another library runs.
long map_apart(size_t bytes, int protection) noexcept;

// Zeroed pages from map_apart, or null.
void* map_pages(size_t bytes) noexcept;

// Throws an Error that names the limit which has just refused a mapping of this size.
[[noreturn]] void fail_to_map(size_t bytes);

// Zeroed pages that are zeroed again in a forked child, however the child was made. Throws.
void* map_pages_wiped_on_fork(size_t bytes);
// The same, or null.
void* try_map_pages_wiped_on_fork(size_t bytes) noexcept;

}  // namespace pindown::detail
