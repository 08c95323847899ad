/* System calls in the places that are hardest to find and to hook. Each `discard_` function calls madvise
 * with its first three arguments, if its fourth is 1. With 0 it calls getpid. */
#if defined(__x86_64__)
#define FUNCTION(name, body)                                                                                 \
  __asm__(".text; .balign 16; .globl " #name "; .type " #name ", @function;" #name ": .cfi_startproc\n" body \
          "\n.cfi_endproc")
#define APART ".rept 64; add $1, %al; .endr; ret" /* keeps other functions' filler out of reach */

FUNCTION(discard_plainly,
         "test %ecx, %ecx; jz 1f; mov $28, %eax; syscall; ret; 1: mov $39, %eax; syscall; ret");

/* Each of these looks like getpid from the instruction before its call. */
FUNCTION(discard_by_branch,
         "mov $28, %eax; test %ecx, %ecx; jnz 1f; mov $39, %eax; 1: syscall; ret; .skip 8, 0xcc");
FUNCTION(
    discard_by_table,
    "lea 3f(%rip), %r8; mov %ecx, %ecx; movslq (%r8, %rcx, 4), %r9; add %r8, %r9; mov $28, %eax; jmp *%r9;"
    "1: mov $39, %eax; 2: syscall; ret; .skip 8, 0xcc;"
    ".section .rodata; .balign 4; 3: .long 1b - 3b, 2b - 3b; .text");
FUNCTION(discard_by_cold_part,
         "test %ecx, %ecx; {disp32} jnz cold_part; mov $39, %eax; .Lhot: syscall; ret; .skip 8, 0xcc");
__asm__(".text; .skip 200, 0xcc; cold_part: .cfi_startproc; mov $28, %eax; jmp .Lhot; .cfi_endproc");

/* These have no instruction of five bytes before the call. */
FUNCTION(discard_by_filler,
         "imul $-11, %ecx, %eax; add $39, %eax; mov %eax, %eax; syscall; ret; .skip 8, 0xcc");
FUNCTION(discard_by_neighbour, "jmp 2f;" APART
                               "; 2: imul $-11, %ecx, %eax; add $39, %eax; syscall; lea 0x1000(%rax), %rax;"
                               "sub $0x1000, %rax; ret;" APART);

/* This has no unwind entry, as in Go. */
__asm__(
    ".text; .skip 300, 0xcc; .globl discard_undescribed; discard_undescribed:"
    "imul $-11, %ecx, %r8d; add $39, %r8d; mov %r8d, %eax; syscall; ret; .skip 300, 0xcc");

/* None of these is a system call: a constant, an operand of an instruction that Capstone lacks, and a table.
 */
FUNCTION(look_alikes,
         "mov $0x050f, %eax; ret; vpternlogd $0x0f, %zmm1, %zmm2, %zmm3; add $0x80cd0000, %eax;"
         "vpdpbusd 0x050f(%rax), %zmm1, %zmm2; kmovd %k1, %eax; ud1 0x050f(%eax), %eax; ret");
__asm__(
    ".text; .globl table_in_text; table_in_text: .rept 40; .byte 0x06, 0x07; .endr; .byte 0x0f, 0x05, 0x06, "
    "0x07");

/* Loads the registers from `state`, makes the call whose number and arguments they have, and stores them
 * again. It uses the red zone, and no other stack. The state has the general registers, the flags, and then
 * the vectors. */
#define GENERAL(move)                                                                                   \
  move(0, rax) move(1, rdx) move(2, rbx) move(3, rbp) move(4, rsi) move(5, r8) move(6, r9) move(7, r10) \
      move(8, r12) move(9, r13) move(10, r14) move(11, r15) move(12, rdi)
#define LOAD(index, name) "mov 8 * " #index "(%rcx), %" #name ";"
#define STORE(index, name) "mov %" #name ", 8 * " #index "(%rcx);"
FUNCTION(call_with_registers,
         ".irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; .endr; mov %rdi, %rcx; mov $0xe6, %eax; xor %edx, %edx;"
         "xrstor 256(%rcx); pushq 8 * 13(%rcx); popfq; mov %rcx, -128(%rsp);" GENERAL(LOAD)
         "lea 0x1000(%rsp), %r11; syscall; mov -128(%rsp), %rcx;" GENERAL(STORE)
         "pushfq; popq 8 * 13(%rcx); cld; mov $0xe6, %eax; xor %edx, %edx; xsave 256(%rcx); vzeroupper;"
         ".irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr; ret");

/* Calls madvise on another stack. */
FUNCTION(discard_on_stack, "xchg %rsp, %rcx; mov %rcx, %r8; mov $28, %eax; syscall; mov %r8, %rsp; ret");

#else

#define FUNCTION(name, body)                                                                                 \
  __asm__(".text; .balign 16; .globl " #name "; .type " #name ", %function;" #name ": .cfi_startproc\n" body \
          "\n.cfi_endproc")

FUNCTION(discard_plainly, "cbz w3, 1f; mov x8, 233; svc 0; ret; 1: mov x8, 172; svc 0; ret");
FUNCTION(discard_by_branch, "mov x8, 233; cbnz w3, 1f; mov x8, 172; 1: svc 0; ret");
FUNCTION(discard_by_cold_part, "cbz w3, 1f; b cold_part; 1: mov x8, 172; .Lhot: svc 0; ret");
__asm__(".text; cold_part: .cfi_startproc; mov x8, 233; b .Lhot; .cfi_endproc");
__asm__(
    ".text; .skip 300; .globl discard_undescribed; discard_undescribed:"
    "mov w9, 61; mul w9, w9, w3; add w9, w9, 172; mov w8, w9; svc 0; ret; .skip 300");

#define EACH_GENERAL ".irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 30, 0;"
#define EACH_VECTOR \
  ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31;"
FUNCTION(
    call_with_registers,
    "stp x19, x30, [sp, -16]!; mov x19, x0; ldr x0, [x19, 248]; msr nzcv, x0;" EACH_VECTOR
    "ldr q\\n, [x19, 256 + 16 * \\n]; .endr;" EACH_GENERAL
    "ldr x\\n, [x19, 8 * \\n]; .endr; svc 0;" EACH_GENERAL "str x\\n, [x19, 8 * \\n]; .endr;" EACH_VECTOR
    "str q\\n, [x19, 256 + 16 * \\n]; .endr; mrs x0, nzcv; str x0, [x19, 248]; ldp x19, x30, [sp], 16; ret");

FUNCTION(discard_on_stack, "mov x9, sp; mov sp, x3; mov x8, 233; svc 0; mov sp, x9; ret");

#endif
