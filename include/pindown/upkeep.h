/* Ending regions, hearing of their ends, and keeping more of them. Include it through <pindown/pindown.h>. */
#ifndef PINDOWN_UPKEEP_H
#define PINDOWN_UPKEEP_H

#include "cache.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Ends the regions that overlap a range of memory. The range is the pages that hold the `length` bytes at
 * `addr`. [flushed] You need not flush memory that you unmap or free, as the monitor sees that.
 * -EINVAL: `cache` is NULL. [bad range]
 * Threads: [safe] [may unpin] Fork: [restarts]
 * See: pindown_flush_all. */
int pindown_flush(pindown_cache* cache, const void* addr, size_t length);

/* Ends every region of a cache. [flushed] The cache stays ready for use.
 * -EINVAL: `cache` is NULL.
 * Threads: [safe] [may unpin] Fork: [restarts]
 * See: pindown_flush. */
int pindown_flush_all(pindown_cache* cache);

/* Unpins one idle region. The cache chooses which. Use it to make room when a registration that you make
 * outside the cache fails.
 * -ENOENT: No region is idle.
 * -EINVAL: `cache` is NULL.
 * Threads: [safe] [may unpin] Fork: [restarts]
 * See: pindown_flush_all. */
int pindown_evict(pindown_cache* cache);

/* Unpins the idle regions whose memory has changed. An acquire does this too, so you need the call only if
 * there may be no acquire for a long time, and the library's thread cannot do it: the backend lacks
 * PINDOWN_BACKEND_UNPINS_ANYWHERE, or the cache has a listener or a descriptor. pindown_cache_fd tells you
 * when to make it. It also checks every region of a GPU or a dmabuf, of which an acquire checks only a few,
 * and the next 64 MiB of shared memory. The descriptor does not signal what other processes do to that.
 * -EINVAL: `cache` is NULL.
 * Threads: [safe] [may unpin] Fork: [restarts] */
int pindown_progress(pindown_cache* cache);

/* Gets a descriptor that signals work for a cache. The descriptor, stored in `*fd`, is readable when
 * pindown_progress may have something to do. After a call has failed for want of room, it also becomes
 * readable when a region of this cache is released, until the next pindown_progress. From now the library's
 * thread leaves the cache to you. [descriptor]
 * -EINVAL: `cache` or `fd` is NULL.
 * [descriptor errors]
 * Threads: [safe] [may unpin] Fork: A child must ask for a descriptor of its own. [restarts] */
int pindown_cache_fd(pindown_cache* cache, int* fd);

typedef enum pindown_end_cause {
  PINDOWN_END_CHANGED = 1, /* its memory was unmapped, freed or replaced */
  PINDOWN_END_EVICTED,
  PINDOWN_END_FLUSHED, /* or its cache is being destroyed */
  PINDOWN_END_MERGED,  /* a larger region took its place */
  PINDOWN_END_NOT_KEPT
} pindown_end_cause;

/* The callbacks run as a backend's `unpin` does, once each for every region, and either may be NULL. They may
 * read the region by the calls that take no cache. */
typedef struct pindown_listener {
  size_t struct_size;
  void* context;
  /* The region serves no more hits. Its keys work until this returns. If its memory has changed or it was
   * flushed, it may still be held. Otherwise this comes after its last release. */
  void (*ended)(void* context, const pindown_region* region, unsigned cause);
  /* Nobody holds it, and it is about to be unpinned. No key can be handed out any more, so this is when to
   * take them back from peers. */
  void (*unpinning)(void* context, const pindown_region* region);
} pindown_listener;

/* Sets the callbacks that hear when regions end. Use them to take keys back from peers, and to free what
 * pindown_region_set_data attached. A cache can have one listener, which it copies. [sized]
 *
 * The cache learns of a change to memory at your next call. To hear promptly, poll the descriptor from
 * pindown_cache_fd and call pindown_progress.
 * -EBUSY: The cache has a listener already.
 * -EINVAL: `cache` or `listener` is NULL. [bad size]
 * -E2BIG: [newer struct]
 * Threads: [safe] The callbacks run on whichever thread ends or unpins a region, and several may run at once.
 * Fork: An inherited cache keeps its listener. In the child it hears only of the child's own regions. */
int pindown_cache_listen(pindown_cache* cache, const pindown_listener* listener);

/* Lets a cache keep a range of shared memory. The range is the pages that hold the `length` bytes at `addr`.
 * [promise]
 * -EINVAL: `cache` is NULL. [bad range]
 * [watch errors]
 * Threads: [safe] Fork: A child does not inherit the promise. [restarts] */
int pindown_keep_shared(pindown_cache* cache, const void* addr, size_t length);

/* Starts recycling large blocks. From now, a block that the program frees may be kept for a later malloc,
 * with its pages and its registrations. It works only under `pindown run`, where a process's first cache or
 * monitor starts it too. So call it only if you have neither, or to learn why it does not run.
 * -EOPNOTSUPP: The process was not started by `pindown run`, or the recycler has to step aside.
 * Threads: [safe] Fork: A fork first frees the blocks that are kept. A child must start recycling anew.
 * See: pindown_process_stats. */
int pindown_recycle(void);

#ifdef __cplusplus
}
#endif
#endif
