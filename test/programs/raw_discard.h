/* Discards pages by a system call that bypasses libc. */
#ifndef PINDOWN_TEST_RAW_DISCARD_H
#define PINDOWN_TEST_RAW_DISCARD_H

#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static inline void raw_discard(void* pages, size_t length) {
#if defined(__x86_64__)
  long number = SYS_madvise;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(pages), "S"(length), "d"(MADV_DONTNEED)
                   : "rcx", "r11", "memory");
#else
  __asm__ volatile("mov x0, %0; mov x1, %1; mov x2, %2; mov x8, %3; svc 0"
                   :
                   : "r"(pages), "r"(length), "i"(MADV_DONTNEED), "i"(SYS_madvise)
                   : "x0", "x1", "x2", "x8", "memory");
#endif
}

#endif
