/* System calls that can have no hook. On x86-64, one has no room for a jump, and one is of the 32-bit kind.
 */
#if defined(__x86_64__)
__asm__(
    ".text; .globl no_room; no_room: .cfi_startproc; .rept 100; add $1, %al; .endr; syscall;"
    ".rept 100; add $1, %al; .endr; ret; .cfi_endproc;"
    ".globl old_kind; old_kind: .cfi_startproc; mov $91, %eax; int $0x80; ret; .cfi_endproc");
#else
__asm__(".text; .skip 300; .globl no_room; no_room: svc 0; ret; .skip 300"); /* it may be data */
#endif
