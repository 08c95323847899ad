#include "base/system.hpp"
#include "notify/hooks/machine_code.hpp"

extern "C" {
#pragma GCC visibility push(hidden)
void pindown_hook_entry();
extern const uint8_t pindown_stub[], pindown_stub_made[], pindown_stub_plain[], pindown_stub_words[];
#pragma GCC visibility pop
}

// A system call keeps all but x0, the flags included. So a stub saves what it needs, below the word in which
// Go keeps its frame pointer. `stub` fills in the branches.
//
// The entry gets the address after the site in x17, and says in x16 whether the call has been made.
asm(".macro pindown_own_call\n" PINDOWN_MARKED("svc 0") R"(
  .endm

  .pushsection .rodata
  .balign 4
pindown_stub:
  stp x16, x17, [sp, -48]!
  str x30, [sp, 16]
  ldr x16, pindown_stub_words
  and x17, x8, 0xffff
  ldrb w16, [x16, x17]
  cbz w16, 1f
  ldr x16, pindown_stub_words + 8
  ldr x17, pindown_stub_words + 16
  blr x16
  ldr x30, [sp, 16]
  cbz w16, 1f
  ldp x16, x17, [sp], 48
pindown_stub_made:
  nop
1:
  ldp x16, x17, [sp], 48
pindown_stub_plain:
  svc 0
  nop
pindown_stub_words:
  .skip 24
  .popsection

  .macro pindown_registers do
  .irp pair, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30
  \do q\pair, [sp, 16 * \pair]
  .endr
  .irp pair, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31
  \do q\pair, [sp, 16 * \pair]
  .endr
  .irp number, 6, 7, 9, 10, 11, 12, 13, 14, 15, 18
  \do x\number, [sp, 512 + 8 * \number]
  .endr
  .endm

  .pushsection .text
  .balign 4
  .type pindown_hook_entry, %function
pindown_hook_entry:
  .cfi_startproc
  .cfi_return_column x17
  .cfi_def_cfa sp, 48
  .cfi_offset x30, -32
  hint 34  // bti c
  mrs x16, nzcv
  stp xzr, x8, [sp, -96]!
  .cfi_def_cfa_offset 144
  stp x0, x1, [sp, 16]
  stp x2, x3, [sp, 32]
  stp x4, x5, [sp, 48]
  stp x19, x30, [sp, 64]
  stp x17, x16, [sp, 80]
  .cfi_offset x19, -80
  .cfi_offset x17, -64
  mov x16, 0
  cmp w8, 29  // of ioctl's requests, only UFFDIO_REGISTER and UFFDIO_UNREGISTER matter
  b.ne 1f
  and w1, w1, 0xfffe
  mov w2, 0xaa00
  cmp w1, w2
  b.ne 5f
1:
  mov x19, sp
  .cfi_def_cfa_register x19
  mov x0, 0  // SIG_BLOCK
  adr x1, .Lblocked
  mov x2, x19
  mov x3, 8
  mov x8, 135
  pindown_own_call
2:
  adrp x1, pindown_hook_stacks
  ldr x1, [x1, :lo12:pindown_hook_stacks]
3:
  ldaxr w2, [x1]
  cbnz w2, 6f
  stxr w2, w3, [x1]
  cbz w2, 4f
  b 3b
6:
  add x1, x1, 8
  ldar x1, [x1]
  cbnz x1, 3b
  mov x8, 124  // sched_yield, while the holder of the last stack adds one
  pindown_own_call
  b 2b
4:
  sub sp, x1, 4096
  pindown_registers str
  mrs x2, fpsr
  str x2, [sp, 512]
  add x0, x19, 8
  bl pindown_observe
  and w16, w0, 0xff
  ldr x2, [sp, 512]
  msr fpsr, x2
  pindown_registers ldr
  add x1, sp, 4096
  mov sp, x19
  .cfi_def_cfa_register sp
  stlr wzr, [x1]
  mov x0, 2  // SIG_SETMASK
  mov x1, sp
  mov x2, 0
  mov x3, 8
  mov x8, 135
  pindown_own_call
5:
  ldp x17, x2, [sp, 80]
  msr nzcv, x2
  ldp x19, x30, [sp, 64]
  ldp x4, x5, [sp, 48]
  ldp x2, x3, [sp, 32]
  ldp x0, x1, [sp, 16]
  ldr x8, [sp, 8]
  add sp, sp, 96
  .cfi_def_cfa_offset 48
  .cfi_restore x17
  .cfi_restore x19
  ret
  .cfi_endproc
  .size pindown_hook_entry, . - pindown_hook_entry
  .balign 8
.Lblocked:  // every signal but those that an instruction raises
  .quad ~(1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 10 | 1 << 30)
  .popsection
)");

namespace pindown::detail {

bool can_keep_registers() noexcept { return true; }

[[gnu::no_sanitize_address]] uintptr_t site_of(const SystemCall& call) noexcept {
  return reinterpret_cast<const volatile uintptr_t*>(&call)[9] - kSystemCallBytes;  // the saved x17
}

[[gnu::no_sanitize_address]] uintptr_t return_address_of(const SystemCall& call) noexcept {
  return reinterpret_cast<const volatile uintptr_t*>(&call)[13];  // the stub's saved x30
}

uintptr_t function_called_before(uintptr_t return_address) noexcept {
  const auto with_sign = [](uint64_t bits, int width) {
    return static_cast<int64_t>(bits << (64 - width)) >> (64 - width);
  };
  uint32_t call = 0;
  if (!copy_if_readable(return_address - 4, call) || call >> 26 != 0x25) return 0;  // bl
  const uintptr_t target = return_address - 4 + with_sign(call, 26) * 4;
  for (const uintptr_t at : {target, target + 4}) {  // after a bti
    std::array<uint32_t, 2> code{};                  // adrp x16, and ldr x17 from there
    if (!copy_if_readable(at, code) || (code[0] & 0x9f00001f) != 0x90000010 ||
        (code[1] & 0xffc003ff) != 0xf9400211)
      continue;
    const int64_t pages = with_sign((code[0] >> 5 << 2) | (code[0] >> 29 & 3), 21);
    uintptr_t function = 0;
    return copy_if_readable((at & ~uintptr_t{0xfff}) + pages * 4096 + (code[1] >> 10 & 0xfff) * 8, function)
               ? function
               : 0;
  }
  return target;
}

MachineCode jump(uintptr_t from, uintptr_t to) noexcept {
  const uint32_t word = 0x14000000 | ((to - from) >> 2 & 0x3ffffff);
  return {reinterpret_cast<const uint8_t*>(&word), reinterpret_cast<const uint8_t*>(&word + 1)};
}

MachineCode short_jump(uintptr_t /*from*/, uintptr_t /*to*/) noexcept { return {}; }

MachineCode stub(uintptr_t at, std::span<const uint8_t> moved, uintptr_t site, const bool* table) noexcept {
  const auto offset_of = [&](const uint8_t* label) {
    return moved.size() + reinterpret_cast<uintptr_t>(label) - reinterpret_cast<uintptr_t>(pindown_stub);
  };
  const uintptr_t after_site = site + kSystemCallBytes;
  const std::array<uintptr_t, 3> words{reinterpret_cast<uintptr_t>(table),
                                       reinterpret_cast<uintptr_t>(pindown_hook_entry), after_site};
  MachineCode code(moved.begin(), moved.end());
  code.insert(code.end(), pindown_stub, pindown_stub + offset_of(pindown_stub_words) - moved.size());
  code.insert(code.end(), reinterpret_cast<const uint8_t*>(words.begin()),
              reinterpret_cast<const uint8_t*>(words.end()));
  const auto branch = [&](size_t offset, uintptr_t to) {
    std::ranges::copy(jump(at + offset, to), &code[offset]);
  };
  branch(offset_of(pindown_stub_made), after_site);
  branch(offset_of(pindown_stub_plain) + kJumpBytes, after_site);
  if (!moved.empty()) branch(offset_of(pindown_stub_plain), site);
  return code;
}

}  // namespace pindown::detail
