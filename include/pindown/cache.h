/* The six calls that every user of a cache needs. Include it through <pindown/pindown.h>. */
#ifndef PINDOWN_CACHE_H
#define PINDOWN_CACHE_H

#include "backend.h"
#include "options.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The bits of `access`. They have the values of ibv_access_flags. 0 asks for local reading only. */
enum {
  PINDOWN_ACCESS_LOCAL_WRITE = 1 << 0,
  PINDOWN_ACCESS_REMOTE_WRITE = 1 << 1,
  PINDOWN_ACCESS_REMOTE_READ = 1 << 2,
  PINDOWN_ACCESS_REMOTE_ATOMIC = 1 << 3,
  PINDOWN_ACCESS_MW_BIND = 1 << 4,
  /* The rest are modes, not rights: they must be equal for a hit. Only verbs has the first two. */
  PINDOWN_ACCESS_ON_DEMAND = 1 << 6, /* the device pages on demand, so no budget counts the bytes */
  PINDOWN_ACCESS_HUGETLB = 1 << 7,
  PINDOWN_ACCESS_RELAXED_ORDERING = 1 << 20
};

/* Creates a registration cache. It stores the new cache in `*cache`. The cache registers memory through a
 * copy of `backend`. pindown_verbs_backend and pindown_uring_backend each fill in a backend, or you can write
 * your own.
 *
 * `options` may be NULL. An option that is zero takes its value from the environment, as pindown(7)
 * describes, or else has its default. [sized]
 * -EINVAL: `backend` or `cache` is NULL. The backend lacks a callback that it needs, or has a bad flag or
 *   mode. [bad options]
 * -E2BIG: [newer struct]
 * [start errors]
 * Threads: [safe] Fork: [creates] The child needs a backend of its own, as the parent's ring or protection
 *   domain still serves the parent.
 * See: pindown_acquire, pindown_cache_destroy. */
int pindown_cache_create(const pindown_backend* backend, const pindown_options* options,
                         pindown_cache** cache);

/* Gets a registration for a buffer. It stores in `*region` a region that covers the `length` bytes at `addr`,
 * as they are mapped at this moment, and has at least the rights in `access`. `access` is a set of
 * PINDOWN_ACCESS_ bits. The device addresses the buffer by `addr`. You hold the region until you pass it to
 * pindown_release.
 *
 * If no cached region serves, the call registers the memory, and may evict idle regions to make room. A
 * region covers whole pages, may include neighbouring buffers, and keeps its remote key after the release.
 * For a peer that you do not trust, use pindown_acquire_exact. Memory that the monitor cannot watch is
 * registered but not kept. A GPU's memory is recognised, and its whole allocation is registered if that fits.
 * [inlined]
 * -EINVAL: `cache` or `region` is NULL. [bad range] [bad access]
 * [pin errors]
 * Threads: [safe] [calls backend] Fork: [restarts]
 * See: pindown_lookup. */
PINDOWN_HOT int pindown_acquire(pindown_cache* cache, const void* addr, size_t length, unsigned access,
                                pindown_region** region);

/* Gives a region's local key. With the verbs backend, put it in the `lkey` of a scatter/gather element. With
 * io_uring, it is the `buf_index` of the fixed buffer. [held] [inlined]
 * Returns the key. [no key]
 * Threads: [safe] Fork: [parent's region]
 * See: pindown_region_rkey, pindown_region_key. */
PINDOWN_HOT uint32_t pindown_region_lkey(const pindown_region* region);

/* Gives a region's remote key. A peer needs it to read or write the memory. The key reaches the whole region,
 * and works until the region is unpinned, which may be long after your release. [held] [inlined]
 * Returns the key. [no key] With io_uring it is always 0.
 * Threads: [safe] Fork: [parent's region]
 * See: pindown_region_lkey, pindown_region_key, pindown_cache_listen. */
PINDOWN_HOT uint32_t pindown_region_rkey(const pindown_region* region);

/* Gives back one reference to a region. Call it once for each acquire, successful lookup or pindown_hold,
 * when the transfer has completed. The region normally stays cached. If this was its last reference, and it
 * has ended, was not kept, or lies in private memory that has changed, it is unpinned before the call
 * returns. The call does nothing if `cache` or `region` is NULL. A release too many is ignored if nobody
 * holds the region, unless references to it have moved between threads. Otherwise it takes a reference of
 * somebody else's. [inlined]
 * Threads: [safe] The thread that releases need not be the one that acquired. [may unpin]
 * Fork: A child may release a region that was held at the fork. The parent's registration stays as it is.
 * See: pindown_acquire. */
PINDOWN_HOT void pindown_release(pindown_cache* cache, pindown_region* region);

/* Destroys a cache and all of its registrations. It unpins every region, even those that are held, and the
 * backend is never called again. A region that is still held then has a NULL handle and keys of 0. You should
 * still pass it to pindown_release, because the last release frees the cache's memory. A NULL `cache` is
 * ignored.
 * Threads: No other call on the cache may be running, not even a release.
 * Fork: A child may destroy an inherited cache. That unpins only what the child itself registered.
 * See: pindown_cache_create. */
void pindown_cache_destroy(pindown_cache* cache);

#ifdef __cplusplus
}
#endif
#endif
