/* What a held region tells, and your data on it. Include it through <pindown/pindown.h>. */
#ifndef PINDOWN_REGION_H
#define PINDOWN_REGION_H

#include "cache.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Gives the backend's handle for a region. With the verbs backend, that is the region's `struct ibv_mr *`,
 * which you must not deregister. [held] [inlined]
 * Returns the handle, or NULL if `region` is NULL or its cache has been destroyed.
 * Threads: [safe] Fork: [parent's region] */
PINDOWN_HOT void* pindown_region_handle(const pindown_region* region);

/* Gives the address at which a region begins. That may be below the address that you acquired. [held]
 * Returns the address, or NULL if `region` is NULL or came from pindown_acquire_dmabuf.
 * Threads: [safe] Fork: [parent's region] */
void* pindown_region_addr(const pindown_region* region);

/* Gives the length of a region. It may be more than you acquired. [held]
 * Returns the length in bytes, or 0 if `region` is NULL.
 * Threads: [safe] Fork: [parent's region] */
size_t pindown_region_length(const pindown_region* region);

/* Gives the device address of a region's start. Work requests use it for the region's first byte, which may
 * come before the first byte that you acquired. [held]
 * Returns the device address, or 0 if `region` is NULL.
 * Threads: [safe] Fork: [parent's region]
 * See: pindown_acquire_iova. */
uint64_t pindown_region_iova(const pindown_region* region);

/* Gives the access rights of a region. The region may have more rights than you asked for. [held]
 * Returns a set of PINDOWN_ACCESS_ bits, or 0 if `region` is NULL.
 * Threads: [safe] Fork: [parent's region] */
unsigned pindown_region_access(const pindown_region* region);

/* Tells which kind of memory a region covers. It is the host's, a GPU's, or a dmabuf that you gave to
 * pindown_acquire_dmabuf. [held]
 * Returns a pindown_memory_kind, which is PINDOWN_MEMORY_HOST if `region` is NULL.
 * Threads: [safe] Fork: [parent's region] */
unsigned pindown_region_memory(const pindown_region* region);

/* Tells whether a region was entered in the cache. A region that was not is unpinned at its last release. The
 * answer stays the same when the region ends, which pindown_region_valid detects. [held]
 * Returns 1 if the region was entered in the cache, and 0 if it was registered for one use or `region` is
 *   NULL.
 * Threads: [safe] Fork: [parent's region]
 * See: pindown_process_uncached. */
int pindown_region_kept(const pindown_region* region);

/* Checks that a region still matches its memory. Use it before you start another transfer with a region that
 * you have held for a while. A region that has ended, or was never kept, is not watched. Its memory may have
 * changed, so release it and acquire again.
 * Returns 1 if the region still serves hits, and 0 if it has ended or was never kept. [or errno]
 * -EINVAL: `cache` or `region` is NULL.
 * Threads: [safe] [may unpin] Fork: A region that was held at the fork is not valid in the child. [restarts]
 * See: pindown_region_kept. */
int pindown_region_valid(pindown_cache* cache, pindown_region* region);

/* Attaches a pointer of yours to a region. pindown_region_data gives it back to whoever holds the region
 * later, so it can carry a packed key, for example. It can be set only once. Free what it points to in the
 * `unpinning` callback that you give to pindown_cache_listen. [held]
 * -EEXIST: The region has a pointer already, perhaps from another thread.
 * -EINVAL: `cache`, `region` or `data` is NULL.
 * -ENOMEM: [no memory]
 * Threads: [safe] If two threads set a region's pointer at once, one of them gets -EEXIST.
 * Fork: A region that was held at the fork keeps its pointer, but the child's listener is never told to free
 *   it. */
int pindown_region_set_data(pindown_cache* cache, pindown_region* region, void* data);

/* Gives the pointer that is attached to a region. pindown_region_set_data attaches it. [held]
 * Returns the pointer, or NULL if there is none or `region` is NULL.
 * Threads: [safe] Fork: A region that was held at the fork keeps its pointer in the child. */
void* pindown_region_data(const pindown_region* region);

#ifdef __cplusplus
}
#endif
#endif
