/* Further ways to get a region. Include it through <pindown/pindown.h>. */
#ifndef PINDOWN_ACQUIRE_H
#define PINDOWN_ACQUIRE_H

#include "cache.h"

#ifdef __cplusplus
extern "C" {
#endif

struct iovec;

/* Gets a registration at a given device address. It works like pindown_acquire, but work requests address the
 * byte at `addr` as `iova`. A cached region serves only if it was registered with the same difference between
 * the two addresses. [inlined]
 * Errors as for pindown_acquire.
 * -EINVAL: [bad iova]
 * Threads: [safe] [calls backend] Fork: [restarts] */
PINDOWN_HOT int pindown_acquire_iova(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                                     unsigned access, pindown_region** region);

/* Gets a private registration of one buffer. It works like pindown_acquire_iova, but always makes a new
 * region, with exactly these bytes and rights. No other acquire shares the region, and its last release
 * unpins it. So a peer that has its key can reach no other bytes, and none after that release. For the usual
 * addressing, pass `addr` as `iova`.
 * Errors as for pindown_acquire_iova.
 * Threads: [safe] [calls backend] Fork: [restarts] */
int pindown_acquire_exact(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                          unsigned access, pindown_region** region);

/* Gets a registration for part of a dmabuf. It works like pindown_acquire_iova, for the `length` bytes at
 * `offset` in the dmabuf `fd`. Work requests address the first of them as `iova`. The region stays cached
 * until it is evicted or flushed, or the cache finds that you have closed `fd`. pindown_progress always
 * checks for that.
 * -EINVAL: `cache` or `region` is NULL. `length` is 0, or the bytes pass the end of the dmabuf. `iova` and
 *   `offset` lie at different offsets in their pages, or the range at `iova` wraps around. [bad access]
 * -EBADF: `fd` is not open.
 * -EOPNOTSUPP: The backend or its device cannot register a dmabuf.
 * -E2BIG: The dmabuf has 1 TiB or more.
 * [pin errors]
 * Threads: [safe] [calls backend] Fork: [restarts] */
int pindown_acquire_dmabuf(pindown_cache* cache, int fd, uint64_t offset, size_t length, uint64_t iova,
                           unsigned access, pindown_region** region);

/* Gets registrations for several buffers at once. It calls pindown_acquire for each of the `count` elements
 * of `buffers`, and stores each region at the same index of `regions`. An empty buffer gets NULL. Pass each
 * region to pindown_release when you have finished with it.
 *
 * If one buffer fails, the call releases the earlier ones, which may stay cached. Every element of `regions`
 * is then NULL, and the error's text gives the index of the buffer.
 * -EINVAL: `cache` is NULL. `buffers` or `regions` is NULL, and `count` is not 0. A buffer that is not empty
 *   has a NULL address, or wraps around. [bad access]
 * [pin errors]
 * Threads: [safe] [calls backend] Fork: [restarts] */
int pindown_acquire_iov(pindown_cache* cache, const struct iovec* buffers, size_t count, unsigned access,
                        pindown_region** regions);

/* Gets a buffer's registration only if it is cached. It works like pindown_acquire, but never registers
 * memory, so you can choose to copy the data instead. Pass the region that it finds to pindown_release. A
 * lookup that finds nothing does not count as a miss in the statistics.
 * -ENOENT: No cached region serves these bytes with these rights.
 * -EINVAL: `cache` or `region` is NULL. [bad range] [bad access]
 * Threads: [safe] [may unpin] Fork: [restarts] */
int pindown_lookup(pindown_cache* cache, const void* addr, size_t length, unsigned access,
                   pindown_region** region);

/* Gets a cached registration by device address. It works like pindown_lookup, but finds only a region in
 * which work requests address the byte at `addr` as `iova`. pindown_acquire_iova makes such regions.
 * Errors as for pindown_lookup.
 * -EINVAL: [bad iova]
 * Threads: [safe] [may unpin] Fork: [restarts] */
int pindown_lookup_iova(pindown_cache* cache, const void* addr, size_t length, uint64_t iova, unsigned access,
                        pindown_region** region);

/* Takes one more reference to a region. You must hold the region already. Each reference needs its own
 * pindown_release, so two transfers can share a region and finish in either order.
 * -EINVAL: `cache` or `region` is NULL.
 * Threads: [safe] Fork: [parent's region] */
int pindown_hold(pindown_cache* cache, pindown_region* region);

#ifdef __cplusplus
}
#endif
#endif
