#include <cpuid.h>

#include "base/system.hpp"
#include "notify/hooks/machine_code.hpp"

extern "C" {
#pragma GCC visibility push(hidden)
void pindown_hook_entry();
[[gnu::used]] bool pindown_can_save_compactly;
extern const uint8_t pindown_stub[], pindown_stub_own_call[], pindown_stub_words[];
#pragma GCC visibility pop
}

// A system call keeps all but rax, rcx and r11, the flags included. So those two are all that a stub has.
//
// The entry gets the address after the site in rcx, and in r11 that of an instruction which makes the call.
// It leaves the red zone alone, and uses 96 bytes below that.
asm(".macro pindown_own_call\n" PINDOWN_MARKED("syscall") R"(
  .endm

  .pushsection .rodata
pindown_stub:
  movzwl %ax, %ecx
  mov .Ltable(%rip), %r11
  movzbl (%r11, %rcx), %ecx
  mov .Lplain_call(%rip), %r11
  jrcxz 1f
  mov .Lafter_site(%rip), %rcx
  jmp *.Lentry(%rip)
1:
  notrack jmp *%r11
pindown_stub_own_call:
  syscall
  notrack jmp *.Lafter_site(%rip)
pindown_stub_words:
  .set .Ltable, pindown_stub_words
  .set .Lentry, pindown_stub_words + 8
  .set .Lplain_call, pindown_stub_words + 16
  .set .Lafter_site, pindown_stub_words + 24
  .skip 32
  .balign 8
.Lblocked:  # every signal but those that an instruction raises
  .quad ~(1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 10 | 1 << 30)
  .popsection

  .macro pindown_push register
  push \register
  .cfi_adjust_cfa_offset 8
  .endm
  .macro pindown_pop register
  pop \register
  .cfi_adjust_cfa_offset -8
  .endm

  .pushsection .text
  .type pindown_hook_entry, @function
pindown_hook_entry:
  .cfi_startproc
  .cfi_def_cfa %rsp, 0
  .cfi_register %rip, %rcx
  endbr64
  lea -128(%rsp), %rsp
  .cfi_def_cfa_offset 128
  pindown_push %rcx
  .cfi_offset %rip, -136
  pindown_push %r11
  pushfq
  .cfi_adjust_cfa_offset 8
  .irp register, %rbx, %r9, %r8, %r10, %rdx, %rsi, %rdi, %rax, $0
  pindown_push \register
  .endr
  .cfi_offset %rbx, -160
  cmp $16, %ax  # of ioctl's requests, only UFFDIO_REGISTER and UFFDIO_UNREGISTER matter
  jne 1f
  or $1, %esi
  cmp $0xaa01, %si
  jne 5f
1:
  mov %rsp, %rbx
  .cfi_def_cfa_register %rbx
  xor %edi, %edi  # SIG_BLOCK
  lea .Lblocked(%rip), %rsi
  mov %rbx, %rdx
  mov $8, %r10d
  mov $14, %eax
  pindown_own_call
2:
  mov pindown_hook_stacks(%rip), %rsi
3:
  mov $1, %eax
  xchg %eax, (%rsi)
  test %eax, %eax
  jz 4f
  mov 8(%rsi), %rsi
  test %rsi, %rsi
  jnz 3b
  mov $24, %eax  # sched_yield, while the holder of the last stack adds one
  pindown_own_call
  jmp 2b
4:
  lea -4096(%rsi), %rsp
  mov $0x800e7, %eax  # all that compiled code can change: x87, SSE, AVX, AVX-512 and APX
  xor %edx, %edx
  cmpb $0, pindown_can_save_compactly(%rip)
  je 6f
  xsavec64 (%rsp)  # it skips what is not in use
  jmp 7f
6:
  xsave64 (%rsp)
7:
  cld
  lea 8(%rbx), %rdi
  call pindown_observe
  mov %eax, %r8d
  mov $0x800e7, %eax
  xor %edx, %edx
  xrstor64 (%rsp)
  lea 4096(%rsp), %rsi
  mov %rbx, %rsp
  .cfi_def_cfa_register %rsp
  movl $0, (%rsi)
  mov $2, %edi  # SIG_SETMASK
  mov %rsp, %rsi
  mov $8, %r10d
  mov $14, %eax
  pindown_own_call
  test %r8b, %r8b
  jz 5f
  mov 88(%rsp), %rcx
  mov %rcx, 80(%rsp)
5:
  .irp register, %rax, %rax, %rdi, %rsi, %rdx, %r10, %r8, %r9, %rbx
  pindown_pop \register
  .endr
  .cfi_restore %rbx
  popfq
  .cfi_adjust_cfa_offset -8
  pindown_pop %r11
  pindown_pop %rcx
  .cfi_register %rip, %rcx
  lea 128(%rsp), %rsp
  .cfi_def_cfa_offset 0
  notrack jmp *%r11
  .cfi_endproc
  .size pindown_hook_entry, . - pindown_hook_entry
  .popsection
)");

namespace pindown::detail {

bool can_keep_registers() noexcept {
  std::array<unsigned, 4> words{};
  pindown_can_save_compactly =
      __get_cpuid_count(0xd, 1, words.data(), &words[1], &words[2], &words[3]) != 0 &&
      (words[0] & bit_XSAVEC) != 0;
  return __get_cpuid(1, words.data(), &words[1], &words[2], &words[3]) != 0 && (words[2] & bit_OSXSAVE) != 0;
}

[[gnu::no_sanitize_address]] uintptr_t site_of(const SystemCall& call) noexcept {
  return reinterpret_cast<const volatile uintptr_t*>(&call)[10] - kSystemCallBytes;  // the saved rcx
}

[[gnu::no_sanitize_address]] uintptr_t return_address_of(const SystemCall& call) noexcept {
  return reinterpret_cast<const volatile uintptr_t*>(&call)[11 + 16];  // above the red zone
}

uintptr_t function_called_before(uintptr_t return_address) noexcept {
  struct [[gnu::packed]] Relative {
    uint16_t opcode;
    int32_t distance;
  } code{};
  const auto through_table = [&](uintptr_t end) {
    uintptr_t function = 0;
    return copy_if_readable(end + code.distance, function) ? function : 0;
  };
  if (!copy_if_readable(return_address - sizeof(code), code)) return 0;
  if (code.opcode == 0x15ff) return through_table(return_address);
  if (code.opcode >> 8 != 0xe8) return 0;
  const uintptr_t target = return_address + code.distance;
  for (const size_t prefixes : {0, 1, 4, 5}) {  // bnd, endbr64 or both
    if (copy_if_readable(target + prefixes, code) && code.opcode == 0x25ff)
      return through_table(target + prefixes + sizeof(code));
  }
  return target;
}

MachineCode jump(uintptr_t from, uintptr_t to) noexcept {
  MachineCode code{0xe9};
  for (int byte = 0; byte < 4; ++byte) code.push_back((to - from - kJumpBytes) >> 8 * byte);
  return code;
}

MachineCode short_jump(uintptr_t from, uintptr_t to) noexcept {
  const uintptr_t distance = to - from - 2;
  return distance + 128 < 256 ? MachineCode{0xeb, static_cast<uint8_t>(distance)} : MachineCode();
}

MachineCode stub(uintptr_t at, std::span<const uint8_t> moved, uintptr_t site, const bool* table) noexcept {
  const auto offset_of = [](const uint8_t* label) {
    return reinterpret_cast<uintptr_t>(label) - reinterpret_cast<uintptr_t>(pindown_stub);
  };
  const std::array<uintptr_t, 4> words{
      reinterpret_cast<uintptr_t>(table), reinterpret_cast<uintptr_t>(pindown_hook_entry),
      moved.empty() ? at + offset_of(pindown_stub_own_call) : site, site + kSystemCallBytes};
  MachineCode code(moved.begin(), moved.end());
  code.insert(code.end(), pindown_stub, pindown_stub + offset_of(pindown_stub_words));
  code.insert(code.end(), reinterpret_cast<const uint8_t*>(words.begin()),
              reinterpret_cast<const uint8_t*>(words.end()));
  return code;
}

}  // namespace pindown::detail
