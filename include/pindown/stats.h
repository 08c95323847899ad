/* What the caches have done. Include it through <pindown/pindown.h>. */
#ifndef PINDOWN_STATS_H
#define PINDOWN_STATS_H

#include "cache.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pindown_stats {
  size_t struct_size;
  uint64_t hits;
  uint64_t misses;        /* acquires that went to the backend or were refused for want of room */
  uint64_t invalidations; /* regions ended by a change to their memory */
  uint64_t evictions;
  uint64_t merges;   /* regions replaced by one that covers them */
  uint64_t uncached; /* registrations that could not be kept */
  uint64_t failures; /* misses that returned an error */
  uint64_t pins;
  uint64_t unpins;
  uint64_t bytes_registered; /* the sum over all pins */
  uint64_t regions;          /* pinned at present, ended ones included */
  uint64_t bytes;            /* theirs, and those that the kernel has yet to unpin */
  uint64_t peak_bytes;
  uint64_t max_regions;
  uint64_t max_bytes;          /* what this cache could have if the process's other caches had nothing */
  uint64_t monitor;            /* the pindown_monitor_kind in force */
  const char* uncached_reason; /* of the latest registration that was not kept, or NULL */
  uint64_t device_bytes;       /* pinned in GPUs and dmabufs, which `bytes` leaves out */
  uint64_t recycled;           /* allocations that a freed block served; the process's, so 0 for one cache */
} pindown_stats;

/* Reads the statistics of one cache. It first unpins the idle regions whose memory has changed, as
 * pindown_progress does, and then fills in `*stats`. [sized]
 * -EINVAL: `cache` or `stats` is NULL. [bad size]
 * Threads: [safe] [may unpin] Fork: A child counts from zero. [restarts]
 * See: pindown_process_stats. */
int pindown_cache_stats(pindown_cache* cache, pindown_stats* stats);

/* Reads the statistics of the whole process. It fills in `*stats` with the sums over every cache, including
 * those that have been destroyed. The limits and `peak_bytes` are the largest of any cache, and `monitor` and
 * `uncached_reason` come from one of them. Unlike pindown_cache_stats, it unpins nothing. [sized]
 * -EINVAL: `stats` is NULL. [bad size]
 * Threads: [safe] Fork: A child counts from zero. */
int pindown_process_stats(pindown_stats* stats);

typedef struct pindown_uncached {
  const char* reason;
  uint64_t count; /* of registrations */
  uint64_t bytes;
} pindown_uncached;

/* Lists why registrations were not kept. It fills in up to `capacity` elements of `reasons`. Each has a
 * reason, and the number and bytes of the registrations that it applied to, over all of the process's caches.
 * There are 32 reasons at most. You must not free their texts.
 * Returns the number of elements that it filled in. [or errno]
 * -EINVAL: `reasons` is NULL.
 * Threads: [safe] Fork: A child counts from zero.
 * See: pindown_region_kept. */
int pindown_process_uncached(pindown_uncached* reasons, size_t capacity);

/* Tells what could change pages where no hook sees it. Such a thing is called doubt, and a compiler that
 * works at run time is the usual cause. With doubt, the default monitor adds a userfaultfd, or else keeps
 * nothing. The process is examined when it makes its first cache or monitor, unless that uses the kernel
 * module.
 * Returns a text that names the first cause and its file, or NULL if there is no doubt. You must not free it.
 * Threads: [safe] Fork: A child is examined anew. */
const char* pindown_doubt(void);

#ifdef __cplusplus
}
#endif
#endif
