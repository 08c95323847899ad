/* How the preloaded library's malloc and free reach the recycler. The program may bring a libpindown of
 * another release, so a change here needs a new number in the function's name. */
#ifndef PINDOWN_RECYCLE_ALLOCATOR_H
#define PINDOWN_RECYCLE_ALLOCATOR_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The recycler hears only of blocks of at least this size. glibc seldom gives smaller ones to the kernel. */
#define PINDOWN_LARGE_BLOCK ((size_t)64 << 10)

struct pindown_recycler {
  /* The alignment is a power of two. After a null, glibc has the last word. */
  void* (*allocate)(size_t bytes, size_t alignment, bool zeroed);
  /* False if glibc must free it. The threshold is that from which glibc gives a block its own mapping. */
  bool (*park)(void* block, bool threshold_is_fixed);
  void (*before_resize)(void* block, size_t bytes);
  /* Frees every parked block. Returns whether there was one. */
  bool (*give_back)(void);
  /* Ends its thread, for good. */
  void (*stop)(void);
};

/* The preloaded library defines it. Returns null, or why the recycler must step aside. */
__attribute__((visibility("default"))) const char* pindown_preload_attach_1(
    const struct pindown_recycler* calls);

#ifdef __cplusplus
}
#endif
#endif
