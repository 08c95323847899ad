/* pindown is a registration cache whose hits are never stale. pindown(7) explains regions, backends and the
 * other words. */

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
