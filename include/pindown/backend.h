/* How a cache pins memory. You need this only to write a backend of your own. Include it through
 * <pindown/pindown.h>. */
#ifndef PINDOWN_BACKEND_H
#define PINDOWN_BACKEND_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum pindown_memory_kind {
  PINDOWN_MEMORY_HOST = 0,
  PINDOWN_MEMORY_CUDA,
  PINDOWN_MEMORY_ROCM,
  PINDOWN_MEMORY_LEVEL_ZERO,
  PINDOWN_MEMORY_DMABUF /* the caller's own, which has no address */
} pindown_memory_kind;

/* What a backend is asked to pin. Later releases add fields, so read only those within struct_size. */
typedef struct pindown_pin_request {
  size_t struct_size;
  void* addr;
  size_t length;
  uint64_t iova; /* the device's address for `addr` */
  unsigned access;
  unsigned memory; /* a pindown_memory_kind */
  /* If the descriptor is not -1, register the bytes at that offset of it. It is closed after the call. */
  uint64_t dmabuf_offset;
  int dmabuf_fd;
} pindown_pin_request;

/* The bits of pindown_backend.flags. */
enum {
  /* `unpin` may also run on any other thread, at any time. Freed memory is then unpinned with no further
   * call. Caches with such backends evict each other's idle regions to share the automatic budget. The others
   * get equal parts of it. */
  PINDOWN_BACKEND_UNPINS_ANYWHERE = 1 << 0,
  /* The kernel counts the pins of all of a user's processes against one RLIMIT_MEMLOCK, so the ranks of a
   * node share that limit. */
  PINDOWN_BACKEND_CHARGES_USER = 1 << 1,
  /* `max_regions` is this context's own, and not a device's that the ranks of a node share. */
  PINDOWN_BACKEND_OWN_REGIONS = 1 << 2,
  /* The pins count against RLIMIT_MEMLOCK, so eviction cannot make room for a request that is larger. */
  PINDOWN_BACKEND_LOCKS_MEMORY = 1 << 3,
  /* `pin_region` can register a dmabuf. If that fails for a GPU's memory, it is asked again by address. */
  PINDOWN_BACKEND_TAKES_DMABUF = 1 << 4,
  /* The kernel keeps the pinned pages with this process when it forks or writes, as it does for verbs,
   * io_uring and VFIO (FOLL_LONGTERM). Otherwise, as with knem or vmsplice, a fork ends every region, and a
   * region with no right to write is kept only in shared mappings, and in pages that are the process's own.
   */
  PINDOWN_BACKEND_LONG_TERM_PINS = 1 << 5
};

/* What pins memory. The callbacks run on the threads that call the cache, several at once, and under no
 * lock of the cache's. They may allocate, map, unmap and block. They may not call this cache. If only one
 * thread has ever called the cache, `unpin` may also run inside that thread's call of mbind, move_pages,
 * migrate_pages, MADV_COLLAPSE or fork, for an idle region that is in its way. Except in a fork,
 * it then has a stack of 250 KiB. */
typedef struct pindown_backend {
  size_t struct_size;
  void* context;
  /* Returns 0 or a negative errno. After -ENOMEM or -ENOSPC the cache evicts and tries again. */
  int (*pin)(void* context, void* addr, size_t length, uint64_t iova, unsigned access, void** handle);
  void (*unpin)(void* context, void* handle);

  /* The rest is optional. */
  /* Called once after each pin, for pindown_region_lkey and pindown_region_rkey. */
  void (*keys)(void* context, void* handle, uint32_t* lkey, uint32_t* rkey);
  /* Asked after each pin. A text, which must stay valid, is a reason to unpin at the release. */
  const char* (*why_not_keep)(void* context);
  /* How many registrations there can be at once, for the automatic budget. */
  uint64_t max_regions;
  /* Bits of `access`, from 5 to 30, that mean something to this backend. They must be equal for a hit. */
  uint64_t modes;

  /* Used in place of `pin`, which may then be NULL. When it fails it may point `*error_text` at the cause,
   * for pindown_last_error. The text must stay valid. */
  int (*pin_region)(void* context, const pindown_pin_request* request, void** handle,
                    const char** error_text);
  /* As why_not_keep, for an answer that depends on what was pinned. Both are asked. */
  const char* (*why_not_keep_region)(void* context, const pindown_pin_request* request, void* handle);
  /* For a backend whose unpins take effect later: how many of the bytes given to `unpin` are still pinned.
   * They count against a hard budget. If `wait` is not 0 an acquire needs the room, and the backend may wait
   * a while for it. */
  uint64_t (*still_pinned)(void* context, int wait);
  /* The longest registration. Neither merging nor rounding to pages makes one longer, and a longer request
   * fails with -E2BIG. */
  uint64_t max_length;
  uint64_t flags; /* PINDOWN_BACKEND_ bits */
  /* Those of `modes` with which a registration pins nothing. */
  uint64_t on_demand_modes;
} pindown_backend;

/* Fills in all that a built-in backend can do. pindown_verbs_backend and pindown_uring_backend set only a few
 * fields, and a cache works out the rest for the callbacks that it recognises. To wrap such a backend and
 * keep its flags, limits and error texts, call this first. Then replace `pin_region`, which is used in place
 * of `pin`, or any other callback. If you replace `context`, replace them all. Clear
 * PINDOWN_BACKEND_UNPINS_ANYWHERE unless your `unpin` allows that too. [sized]
 * -EINVAL: `backend` is NULL. [bad size]
 * -E2BIG: [newer struct]
 * Threads: [own struct] Fork: [same]
 * See: pindown_cache_create. */
int pindown_backend_expand(pindown_backend* backend);

#ifdef __cplusplus
}
#endif
#endif
