/* A space is a guest's address space, as a hypervisor sees it. It is made of slots, each of which makes a
 * range of host memory appear at a guest address. Memory is registered at its guest address, so the guest's
 * work requests can be posted as they are. pindown(7) explains regions, backends and the other words. */

/* base.h explains the names in brackets. This header adds:
 *
 * [changes slots] = It waits for the space's misses that are under way.
 * [parent's space] = A child must not make this call on an inherited space. It may only destroy that space.
 * [bad guest range] = `length` is 0, or the range wraps around.
 * [slot errors] =
 *     -EFAULT: Part of the range lies in no slot.
 *     -EXDEV: The range spans slots that are not next to each other in host memory. */
#ifndef PINDOWN_SPACE_H
#define PINDOWN_SPACE_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pindown_space pindown_space;

#define PINDOWN_MAX_SLOTS 4096

/* Creates an address space for a guest. The space, stored in `*space`, has no slots until you call
 * pindown_space_add_slot. It has a cache of its own, which is made from `backend` and `options` as by
 * pindown_cache_create. Give each guest its own protection domain, or one guest's keys will work for another.
 * Errors as for pindown_cache_create, with `space` for `cache`.
 * Threads: [safe] Fork: A child may create a space of its own, with a backend of its own.
 * See: pindown_space_destroy. */
int pindown_space_create(const pindown_backend* backend, const pindown_options* options,
                         pindown_space** space);

/* Destroys a guest's address space and its cache. Every region is unpinned, even those that are held, as by
 * pindown_cache_destroy. A NULL `space` is ignored.
 * Threads: No other call on the space or its cache may be running.
 * Fork: A child may destroy an inherited space. The parent's registrations stay as they are.
 * See: pindown_space_create. */
void pindown_space_destroy(pindown_space* space);

/* Gives the cache of a guest's address space. You need it for pindown_release, and may use it for
 * pindown_cache_stats, pindown_progress and pindown_cache_listen. pindown_flush on it takes host addresses.
 * Do not acquire through it, or destroy it.
 * Returns the cache, or NULL if `space` is NULL.
 * Threads: [safe] Fork: [parent's space] */
pindown_cache* pindown_space_cache(pindown_space* space);

/* Adds host memory to a guest's address space. The new slot makes the `length` bytes at `host` appear at the
 * guest address `guest`. Nothing is registered until pindown_space_acquire asks for it.
 * -EINVAL: `space` or `host` is NULL. `guest`, `host` or `length` is not a multiple of the page size.
 *   `length` is 0, or either range wraps around.
 * -EEXIST: The guest's range overlaps another slot.
 * -ENOSPC: The space has PINDOWN_MAX_SLOTS (4,096) slots already.
 * -ENOMEM: [no memory]
 * Threads: [safe] [changes slots] Fork: [parent's space]
 * See: pindown_space_remove_slot. */
int pindown_space_add_slot(pindown_space* space, uint64_t guest, void* host, size_t length);

/* Removes a slot from a guest's space. The slot is the one that begins at `guest`, and its regions end.
 * [flushed] To learn when the last is unpinned, use pindown_space_drain_slot instead.
 * -ENOENT: No slot begins at `guest`.
 * -EINVAL: `space` is NULL.
 * Threads: [safe] [changes slots] [may unpin] Fork: [parent's space]
 * See: pindown_space_add_slot. */
int pindown_space_remove_slot(pindown_space* space, uint64_t guest);

/* Removes a slot, with a callback when done. It works like pindown_space_remove_slot, and calls `drained`
 * with `context` when the slot's last region has been unpinned. The host memory may then be used for
 * something else. That happens in this call, in a later one such as the last release, or when the space is
 * destroyed. The callback must not call the space.
 * Errors as for pindown_space_remove_slot.
 * -EINVAL: `drained` is NULL.
 * -ENOMEM: [no memory]
 * Threads: [safe] [changes slots] The callback may run on any thread that unpins one of the space's regions.
 * Fork: [parent's space] A callback that was waiting at the fork runs only in the parent. */
int pindown_space_drain_slot(pindown_space* space, uint64_t guest, void (*drained)(void* context),
                             void* context);

/* Lets a cache keep a shared slot. It works like pindown_keep_shared, for the slot that begins at `guest`.
 * [promise]
 * -ENOENT: No slot begins at `guest`.
 * -EINVAL: `space` is NULL.
 * [watch errors]
 * Threads: [safe] Fork: [parent's space] */
int pindown_space_keep_shared(pindown_space* space, uint64_t guest);

/* Translates a guest address to the host's. It stores in `*host` the host's address for the `length` bytes at
 * `guest`. It registers nothing.
 * -EINVAL: `space` or `host` is NULL. [bad guest range]
 * [slot errors]
 * Threads: [safe] The answer holds only until a thread removes the slot. Fork: [parent's space]
 * See: pindown_space_add_slot. */
int pindown_space_translate(pindown_space* space, uint64_t guest, size_t length, void** host);

/* Ends the regions in a range of guest addresses. The range is the pages that hold the `length` bytes at
 * `guest`, and may include addresses that no slot has. [flushed]
 * -EINVAL: `space` is NULL. [bad guest range]
 * Threads: [safe] [may unpin] Fork: [parent's space]
 * See: pindown_flush. */
int pindown_space_flush(pindown_space* space, uint64_t guest, size_t length);

/* Gets a guest's private registration. It works like pindown_space_acquire, but always makes a new region,
 * with exactly these bytes and rights. No other acquire shares the region, and its last release unpins it.
 * Errors as for pindown_space_acquire.
 * Threads: [safe] [calls backend] Fork: [parent's space]
 * See: pindown_acquire_exact. */
int pindown_space_acquire_exact(pindown_space* space, uint64_t guest, size_t length, unsigned access,
                                pindown_region** region);

/* Gets a registration for a guest's buffer. It works like pindown_acquire, for the `length` bytes at the
 * guest address `guest`, and work requests address them by `guest` too. The region may cover more than those
 * bytes, but only within the slots that they lie in. Pass it to pindown_release, with the cache that
 * pindown_space_cache gives. [inlined]
 * -EINVAL: `space` or `region` is NULL. [bad guest range] [bad access]
 * [slot errors]
 * [pin errors]
 * Threads: [safe] [calls backend] Fork: [parent's space] */
PINDOWN_HOT int pindown_space_acquire(pindown_space* space, uint64_t guest, size_t length, unsigned access,
                                      pindown_region** region);

#if !defined(PINDOWN_NO_INLINE)
PINDOWN_INLINE_CALL int pindown_space_acquire(pindown_space* space, uint64_t guest, size_t length,
                                              unsigned access, pindown_region** region) {
  return pindown_inline_space_acquire(space, guest, length, access, region);
}
#endif

#ifdef __cplusplus
}
#endif
#endif
