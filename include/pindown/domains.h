/* One cache over several devices. Include it through <pindown/pindown.h>. */
#ifndef PINDOWN_DOMAINS_H
#define PINDOWN_DOMAINS_H

#include "cache.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PINDOWN_MAX_DOMAINS 64

/* Creates a cache over several devices. It works like pindown_cache_create, but takes `count` backends. Each
 * is called a domain, and is known by its index in `backends`. An acquire registers memory in domain 0, and
 * pindown_region_key registers the same region in another. The budget counts the bytes once for each domain
 * that has them.
 * Errors as for pindown_cache_create, with `backends` for `backend`.
 * -EINVAL: An element of `backends` is NULL. `count` is 0, or more than PINDOWN_MAX_DOMAINS (64).
 * Threads: [safe] Fork: [creates] The child needs backends of its own. */
int pindown_cache_create_domains(const pindown_backend* const* backends, size_t count,
                                 const pindown_options* options, pindown_cache** cache);

typedef struct pindown_key {
  void* handle;
  uint32_t lkey;
  uint32_t rkey;
} pindown_key;

/* Gets a region's keys in one of the cache's domains. `domain` is the index of a backend that was given to
 * pindown_cache_create_domains. The call stores that backend's handle and keys in `*key`, and first registers
 * the region there if that has not been done. With a NULL `cache`, as in a listener, it registers nothing.
 * [held]
 * -EINVAL: `region` or `key` is NULL. The cache has no such domain.
 * -ENOENT: `cache` is NULL, and the region has no key in that domain.
 * -ESTALE: The region has no key in that domain, and was flushed or its memory has changed. Release it, and
 *   acquire again.
 * [room errors]
 * Others: The domain's backend refused the memory, and this is its error; the region then ends.
 * Threads: [safe] [calls backend]
 * Fork: A region that was held at the fork gives the parent's keys, which the child must not use, and -ESTALE
 *   where it has none. [restarts] */
int pindown_region_key(pindown_cache* cache, pindown_region* region, unsigned domain, pindown_key* key);

#ifdef __cplusplus
}
#endif
#endif
