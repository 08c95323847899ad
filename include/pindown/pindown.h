/* pindown is a registration cache whose hits are never stale. A cache pins (registers) and unpins
 * (deregisters) memory through a backend, such as verbs or io_uring. A region is one registration. It is held
 * from an acquire until the matching release, and idle when nobody holds it. An acquire that a cached region
 * serves is a hit, and any other is a miss. The cache evicts idle regions to stay within its budget, which
 * limits what is pinned. Its monitor watches for memory that is unmapped or replaced. A region ends when its
 * memory changes, or when it is evicted, flushed or merged into a larger one. It then serves no more hits,
 * and is unpinned once it is idle. */

/* Most programs need six calls, which are in cache.h:
 *
 *   pindown_cache_create    makes a cache, over a backend from <pindown/verbs.h> or <pindown/uring.h>
 *   pindown_acquire         gets a region for a buffer, before each transfer
 *   pindown_region_lkey     gives its key for a work request
 *   pindown_region_rkey     gives its key for a peer
 *   pindown_release         gives the region back, once the transfer has completed
 *   pindown_cache_destroy   deregisters everything */
#ifndef PINDOWN_PINDOWN_H
#define PINDOWN_PINDOWN_H

#include "acquire.h"
#include "backend.h"
#include "base.h"
#include "cache.h"
#include "domains.h"
#include "options.h"
#include "region.h"
#include "stats.h"
#include "upkeep.h"

#if !defined(PINDOWN_NO_INLINE)
#include "inline.h"
#endif
#endif
