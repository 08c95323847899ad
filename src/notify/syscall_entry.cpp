#include "notify/syscall_entry.hpp"

#include <cerrno>

#include "notify/hooked_calls.hpp"

#if defined(__x86_64__) || defined(__aarch64__)

// The assembly below uses these three, and defines the two functions.
extern "C" {
#pragma GCC visibility push(hidden)
[[gnu::used]] std::array<bool, 512> pindown_syscall_is_observed;
// For each layer, where the other calls go and where the observed ones do.
[[gnu::used]] std::array<std::array<void*, 2>, pindown::detail::kHookLayers> pindown_syscall_routes;
// A thread may be where a sanitizer does not expect to be called.
[[gnu::used, gnu::no_sanitize_thread]] long pindown_syscall_failed(long result) {
  errno = static_cast<int>(-result);
  return -1;
}
void pindown_syscall_entries();  // one for each layer, 64 bytes apart
void pindown_syscall_to_kernel();
#pragma GCC visibility pop
}
static_assert(pindown::detail::kHookLayers == 4);

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .balign 64
pindown_syscall_entries:
  .cfi_startproc
  .irp layer, 0, 1, 2, 3
  .balign 64
  endbr64
  xor %eax, %eax
  cmp $512, %edi
  jae 1f
  mov %edi, %eax
  lea pindown_syscall_is_observed(%rip), %r11
  movzbl (%r11, %rax), %eax
1:
  lea pindown_syscall_routes + 16 * \layer(%rip), %r11
  jmp *(%r11, %rax, 8)
  .endr
pindown_syscall_to_kernel:
  endbr64
  mov %rdi, %rax
  mov %rsi, %rdi
  mov %rdx, %rsi
  mov %rcx, %rdx
  mov %r8, %r10
  mov %r9, %r8
  mov 8(%rsp), %r9
  syscall
  mov %rax, %rdi
  cmp $-4095, %rax
  jae pindown_syscall_failed
  ret
  .cfi_endproc
  .popsection
)");
#else
asm(R"(
  .pushsection .text
  .balign 64
pindown_syscall_entries:
  .cfi_startproc
  .irp layer, 0, 1, 2, 3
  .balign 64
  hint 34  // bti c
  mov w17, 0
  cmp w0, 512
  b.hs 1f
  adrp x16, pindown_syscall_is_observed
  add x16, x16, :lo12:pindown_syscall_is_observed
  ldrb w17, [x16, w0, uxtw]
1:
  adrp x16, pindown_syscall_routes + 16 * \layer
  add x16, x16, :lo12:pindown_syscall_routes + 16 * \layer
  ldr x16, [x16, x17, lsl 3]
  br x16
  .endr
pindown_syscall_to_kernel:
  hint 34
  mov w8, w0
  mov x0, x1
  mov x1, x2
  mov x2, x3
  mov x3, x4
  mov x4, x5
  mov x5, x6
  mov x6, x7
  svc 0
  cmn x0, 4095
  b.hs 2f
  ret
2:
  b pindown_syscall_failed
  .cfi_endproc
  .popsection
)");
#endif

namespace pindown::detail {

void* route_syscall(size_t layer, void* observer, void* next) noexcept {
  constexpr size_t kEntryBytes = 64;
  for (const long number : kObservedNumbers) pindown_syscall_is_observed[number] = true;
  pindown_syscall_routes[layer] = {
      next != nullptr ? next : reinterpret_cast<void*>(pindown_syscall_to_kernel), observer};
  return reinterpret_cast<char*>(pindown_syscall_entries) + layer * kEntryBytes;
}

}  // namespace pindown::detail

#else

void* pindown::detail::route_syscall(size_t, void*, void*) noexcept { return nullptr; }

#endif
