/* A guest's address space, for hypervisors. Regions are registered at guest addresses, so the guest's work
 * requests are posted as they are. <pindown/pindown.h> has the conventions for errors and threads.
 *
 * Fork. A child may destroy an inherited space, and do nothing else with it. */
#ifndef PINDOWN_SPACE_H
#define PINDOWN_SPACE_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pindown_space pindown_space;

#define PINDOWN_MAX_SLOTS 4096

/* Makes an empty space with a cache of its own, as pindown_cache_create would. Give each guest its own
 * protection domain, or one guest's keys will work for another. */
int pindown_space_create(const pindown_backend* backend, const pindown_options* options,
                         pindown_space** space);

/* Destroys the cache too, as pindown_cache_destroy does. NULL is ignored. */
void pindown_space_destroy(pindown_space* space);

/* For pindown_release, statistics, progress and a listener. pindown_flush on it takes host addresses. Do not
 * acquire through it, or destroy it. */
pindown_cache* pindown_space_cache(pindown_space* space);

/* Makes `length` bytes at `host` appear at `guest`. All three must be multiples of the page size.
 * -EINVAL: they are not, or a range wraps. -EEXIST: the guest range overlaps a slot. -ENOSPC: too many. */
int pindown_space_add_slot(pindown_space* space, uint64_t guest, void* host, size_t length);

/* Removes the slot that begins at `guest`. Its idle regions are unpinned on return, and held ones at their
 * release. -ENOENT: no slot begins there. */
int pindown_space_remove_slot(pindown_space* space, uint64_t guest);

/* As pindown_space_remove_slot, and calls `drained` once the slot's last region is unpinned: in this call, in
 * a later one such as the last release, or when the space is destroyed. The host memory may then be used
 * again. The callback may not call the space. */
int pindown_space_drain_slot(pindown_space* space, uint64_t guest, void (*drained)(void* context),
                             void* context);

/* As pindown_keep_shared, for the memory of the slot that begins at `guest`. -ENOENT also: none begins there.
 */
int pindown_space_keep_shared(pindown_space* space, uint64_t guest);

/* Gives the host's address for these bytes. Errors are as for pindown_space_acquire. */
int pindown_space_translate(pindown_space* space, uint64_t guest, size_t length, void** host);

/* As pindown_flush, by guest address. The range may have holes. */
int pindown_space_flush(pindown_space* space, uint64_t guest, size_t length);

/* As pindown_acquire_exact, by guest address. Errors are as for pindown_space_acquire. */
int pindown_space_acquire_exact(pindown_space* space, uint64_t guest, size_t length, unsigned access,
                                pindown_region** region);

/* As pindown_acquire, by guest address. The region reaches no slot that the range does not.
 * -EFAULT also: the range has a hole. -EXDEV: it spans slots that are not contiguous on the host. */
PINDOWN_HOT int pindown_space_acquire(pindown_space* space, uint64_t guest, size_t length, unsigned access,
                                      pindown_region** region);

#if !defined(PINDOWN_NO_INLINE)
PINDOWN_INLINE int pindown_space_acquire(pindown_space* space, uint64_t guest, size_t length, unsigned access,
                                         pindown_region** region) {
  return pindown_inline_space_acquire(space, guest, length, access, region);
}
#endif

#ifdef __cplusplus
}
#endif
#endif
