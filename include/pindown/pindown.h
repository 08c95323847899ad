/* pindown: a registration cache whose hits are never stale.
 *
 * Errors. Each int is 0 or a negative errno, and pindown_last_error() then names the cause. A call that
 * fails leaves nothing pinned or watched.
 *
 * Threads. Every call is thread-safe unless it says otherwise. None is async-signal-safe, and none is a
 * cancellation point, even within a backend.
 *
 * Fork. A child inherits no registration and no watch. An inherited cache starts afresh in the child, and
 * never unpins what the parent pinned. The child may release regions that were held at the fork.
 *
 * Inlining. With GCC or Clang, an acquire's hit, the release, the handle and the keys are compiled into their
 * callers, and work with every later library. Define PINDOWN_NO_INLINE before this header to have plain
 * calls.
 *
 * Structs grow at the end only. Zero one, then set its struct_size to its sizeof. */
#ifndef PINDOWN_PINDOWN_H
#define PINDOWN_PINDOWN_H

#include <stddef.h>
#include <stdint.h>

/* Of these headers. pindown_version() gives the library's. */
#define PINDOWN_VERSION_MAJOR 0
#define PINDOWN_VERSION_MINOR 2
#define PINDOWN_VERSION_PATCH 0
#define PINDOWN_VERSION_AT_LEAST(major, minor) \
  (PINDOWN_VERSION_MAJOR > (major) || (PINDOWN_VERSION_MAJOR == (major) && PINDOWN_VERSION_MINOR >= (minor)))

#if !defined(PINDOWN_NO_INLINE) &&                                                                 \
    (!defined(__GNUC__) || !defined(__LP64__) || !(defined(__x86_64__) || defined(__aarch64__)) || \
     defined(__INTEL_COMPILER) || defined(__NVCOMPILER) || defined(__CUDACC__) || defined(__HIP__))
#define PINDOWN_NO_INLINE
#endif

#if defined(__has_attribute)
#if __has_attribute(noplt)
#define PINDOWN_HOT __attribute__((noplt)) /* spares each call a jump */
#endif
#endif
#ifndef PINDOWN_HOT
#define PINDOWN_HOT
#endif

#ifdef __cplusplus
extern "C" {
#endif

struct iovec;
typedef struct pindown_cache pindown_cache;
typedef struct pindown_region pindown_region;

/* These have the values of ibv_access_flags. 0 asks for local reading only. */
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

enum {
  /* `unpin` may also run on any other thread, inside a call on another cache. Caches with such backends
   * evict each other's idle regions to share the automatic budget. The others get equal parts of it. */
  PINDOWN_BACKEND_UNPINS_ANYWHERE = 1 << 0,
  /* The kernel counts the pins of all of a user's processes against one RLIMIT_MEMLOCK, so the ranks of a
   * node share that limit. */
  PINDOWN_BACKEND_CHARGES_USER = 1 << 1,
  /* `max_regions` is this context's own, and not a device's that the ranks of a node share. */
  PINDOWN_BACKEND_OWN_REGIONS = 1 << 2,
  /* The pins count against RLIMIT_MEMLOCK, so eviction cannot make room for a request that is larger. */
  PINDOWN_BACKEND_LOCKS_MEMORY = 1 << 3,
  /* `pin_region` can register a dmabuf. If that fails for a GPU's memory, it is asked again by address. */
  PINDOWN_BACKEND_TAKES_DMABUF = 1 << 4
};

/* What pins memory. The callbacks run on the threads that call the cache, several at once, and under no
 * lock of the cache's. They may allocate, map, unmap and block. They may not call this cache. */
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

/* How the cache learns of changes. docs/freshness.md says what each can miss. */
typedef enum pindown_monitor_kind {
  PINDOWN_MONITOR_DEFAULT = 0, /* the setting PINDOWN_MONITOR, else auto */
  PINDOWN_MONITOR_AUTO,
  PINDOWN_MONITOR_MODULE,
  PINDOWN_MONITOR_HYBRID,
  PINDOWN_MONITOR_STRICT,
  PINDOWN_MONITOR_UFFD,
  PINDOWN_MONITOR_HOOKS,
  PINDOWN_MONITOR_NONE
} pindown_monitor_kind;

/* For max_bytes and max_regions. 0 takes the setting from the environment, else auto. A cache keeps
 * 4,000,000 regions at most, and evicts to stay within that. A limit that is set is one cache's own. The
 * automatic limit on bytes is the process's, and the caches that use it share it. */
#define PINDOWN_UNLIMITED UINT64_MAX
#define PINDOWN_AUTO (UINT64_MAX - 1)

enum {
  /* Keep every shared and file mapping, System V segments too, with no watch on their files. You promise
   * that nobody truncates them or punches holes in them, and that you change them only through libc. */
  PINDOWN_KEEP_SHARED = 1 << 0,
  /* Merge regions whose rights differ, so that pages may gain rights that nobody asked for. */
  PINDOWN_MERGE_RIGHTS = 1 << 1,
  /* When held regions fill the budget, register all the same. Such a region serves hits while it is held.
   * It is unpinned at its last release, unless it fits in the further eighth of the budget that idle regions
   * then get. An automatic budget always does this. */
  PINDOWN_SOFT_BUDGET = 1 << 2,
  /* Unpin dead regions from a thread of the cache's own. The backend must allow that. */
  PINDOWN_PROGRESS_THREAD = 1 << 3
};

typedef struct pindown_options {
  size_t struct_size;
  uint32_t monitor; /* a pindown_monitor_kind */
  uint32_t flags;
  uint64_t max_bytes;
  uint64_t max_regions;
  uint64_t local_ranks; /* the processes that share this node's automatic budget; 0 means 1 */
  /* For the regions of GPU memory and dmabufs, which max_bytes does not count. One that does not fit beside
   * those that are held is not kept. With PINDOWN_AUTO, they are evicted only when the backend has no room.
   */
  uint64_t max_device_bytes;
  uint64_t flags_off; /* flags that stay off, whatever the environment says */
} pindown_options;

/* The backend is copied. NULL options mean the defaults and the environment.
 * -EINVAL: a bad argument or setting. Others: a monitor that was asked for by name cannot start. */
int pindown_cache_create(const pindown_backend* backend, const pindown_options* options,
                         pindown_cache** cache);

#define PINDOWN_MAX_DOMAINS 64

/* As pindown_cache_create, for a cache whose regions can have a key in each of `count` domains. An acquire
 * registers in the first, and pindown_region_key in any other. The budget counts each of those pins.
 * -EINVAL also: no backend, or more than PINDOWN_MAX_DOMAINS. */
int pindown_cache_create_domains(const pindown_backend* const* backends, size_t count,
                                 const pindown_options* options, pindown_cache** cache);

/* Unpins every region, held ones too, and never calls the backend again. A region that is still held reads
 * as a NULL handle, and releasing it stays safe; the cache's memory goes with the last one. No other call
 * on the cache may be running. NULL is ignored. */
void pindown_cache_destroy(pindown_cache* cache);

/* Holds a registration that covers these bytes as they are mapped now, with at least these rights, at a
 * device address equal to `addr`. Memory that cannot be watched is registered and not kept. A GPU's memory is
 * recognised, and registered a whole allocation at a time. -EINVAL: a NULL pointer, no length, a range that
 * wraps, or unknown rights. -ENOMEM: held regions fill the budget or the system's pin limit. Others come from
 * the backend. */
PINDOWN_HOT int pindown_acquire(pindown_cache* cache, const void* addr, size_t length, unsigned access,
                                pindown_region** region);

/* As pindown_acquire, with `iova` as the device's address for `addr`.
 * -EINVAL also: the two have different page offsets, or the device's range wraps. */
PINDOWN_HOT int pindown_acquire_iova(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                                     unsigned access, pindown_region** region);

/* As pindown_acquire_iova, for a registration of exactly these bytes and rights. It is shared with nobody
 * and ends at its release, so a peer's key reaches nothing else and nothing later. */
int pindown_acquire_exact(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                          unsigned access, pindown_region** region);

/* As pindown_acquire_iova, for `length` bytes at `offset` of a dmabuf. Its region is kept until it is
 * evicted, or the cache finds that you have closed `fd`. pindown_progress always looks. -EBADF: `fd` is not
 * open. -EINVAL also: the dmabuf lacks those bytes. -EOPNOTSUPP: the backend takes none. */
int pindown_acquire_dmabuf(pindown_cache* cache, int fd, uint64_t offset, size_t length, uint64_t iova,
                           unsigned access, pindown_region** region);

/* Acquires each of `count` buffers into `regions`, or none: after an error, every element is NULL and nothing
 * is held. An empty buffer gets NULL. Errors are as for pindown_acquire, and the text names the buffer. */
int pindown_acquire_iov(pindown_cache* cache, const struct iovec* buffers, size_t count, unsigned access,
                        pindown_region** regions);

/* As pindown_acquire and pindown_acquire_iova, but they register nothing, so you can choose to copy instead.
 * -ENOENT: no region serves these bytes. That counts as no miss. */
int pindown_lookup(pindown_cache* cache, const void* addr, size_t length, unsigned access,
                   pindown_region** region);
int pindown_lookup_iova(pindown_cache* cache, const void* addr, size_t length, uint64_t iova, unsigned access,
                        pindown_region** region);

/* Takes one more reference to a region that you hold. -EINVAL: a NULL pointer. */
int pindown_hold(pindown_cache* cache, pindown_region* region);

/* Gives back one reference. Any thread may do it. If it was the last one to a region that has ended, or whose
 * host memory has changed, the region is unpinned before the call returns. A NULL region is ignored. */
PINDOWN_HOT void pindown_release(pindown_cache* cache, pindown_region* region);

/* What was registered, which may be more than was asked for. The region must be held. */
PINDOWN_HOT void* pindown_region_handle(const pindown_region* region);
PINDOWN_HOT uint32_t pindown_region_lkey(const pindown_region* region);
PINDOWN_HOT uint32_t pindown_region_rkey(const pindown_region* region);
void* pindown_region_addr(const pindown_region* region);
size_t pindown_region_length(const pindown_region* region);
uint64_t pindown_region_iova(const pindown_region* region);
unsigned pindown_region_access(const pindown_region* region);

/* The pindown_memory_kind of a held region. */
unsigned pindown_region_memory(const pindown_region* region);

/* 1 if the held region entered the cache, and 0 if it was registered for one use. */
int pindown_region_kept(const pindown_region* region);

/* 1 if the held region still serves hits, so its memory is unchanged. 0 if it has ended or was never kept:
 * nothing then watches its memory, so acquire again for later transfers. -EINVAL: a NULL pointer. */
int pindown_region_valid(pindown_cache* cache, pindown_region* region);

typedef struct pindown_key {
  void* handle;
  uint32_t lkey;
  uint32_t rkey;
} pindown_key;

/* Gives a held region's key in one of the cache's domains, and registers it there if this is the first time.
 * With a NULL cache, as in a listener, it registers nothing.
 * -EINVAL: there is no such domain. -ENOENT: there is no key yet, and no cache. -ESTALE: there is none yet,
 * and the region has ended, so acquire again. Others as for pindown_acquire. */
int pindown_region_key(pindown_cache* cache, pindown_region* region, unsigned domain, pindown_key* key);

/* Attaches a pointer of yours to a held region, beside the backend's handle. Free what it points to in a
 * listener's `unpinning`. -EEXIST: the region has one, perhaps another thread's. -EINVAL: a NULL pointer. */
int pindown_region_set_data(pindown_cache* cache, pindown_region* region, void* data);

/* The pointer that pindown_region_set_data attached, or NULL. */
void* pindown_region_data(const pindown_region* region);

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
  /* The region serves no more hits, though it may still be held. Its keys work until this returns, so this is
   * when to take them back from a peer. For a region that was not kept, it comes at the release. */
  void (*ended)(void* context, const pindown_region* region, unsigned cause);
  /* Nobody holds it, and it is about to be unpinned. */
  void (*unpinning)(void* context, const pindown_region* region);
} pindown_listener;

/* Gives the cache its one listener, which is copied. The cache learns of a change at its next call, so poll
 * pindown_cache_fd to hear promptly. A forked child hears nothing of its parent's regions.
 * -EBUSY: the cache has a listener. */
int pindown_cache_listen(pindown_cache* cache, const pindown_listener* listener);

/* Ends every region that overlaps the range, or every region. Idle ones are unpinned on return, and held
 * ones at their release. */
int pindown_flush(pindown_cache* cache, const void* addr, size_t length);
int pindown_flush_all(pindown_cache* cache);

/* Makes the promise of PINDOWN_KEEP_SHARED for the pages that hold these bytes. It lasts until they are
 * unmapped or the monitor starts afresh, and a forked child does not inherit it.
 * -EFAULT: unmapped memory. -EOPNOTSUPP: such memory cannot be kept even so. -EAGAIN: it is changing. */
int pindown_keep_shared(pindown_cache* cache, const void* addr, size_t length);

/* Unpins one idle region, to make room for a registration made elsewhere. -ENOENT: none is idle. */
int pindown_evict(pindown_cache* cache);

/* Unpins the idle regions whose memory has changed. Every acquire does this too, but looks at only a few
 * regions of device memory. */
int pindown_progress(pindown_cache* cache);

/* Gives a descriptor that is readable when pindown_progress may have work. The cache owns it. A forked
 * child must ask again. It is -1 once the program has closed it. */
int pindown_cache_fd(pindown_cache* cache, int* fd);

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
  uint64_t regions;          /* pinned now, dead ones included */
  uint64_t bytes;            /* theirs, and those that the kernel has yet to unpin */
  uint64_t peak_bytes;
  uint64_t max_regions;
  uint64_t max_bytes;          /* what this cache could have if the process's other caches had nothing */
  uint64_t monitor;            /* the pindown_monitor_kind in force now */
  const char* uncached_reason; /* of the latest registration that was not kept, or NULL */
  uint64_t device_bytes;       /* pinned now in GPUs and dmabufs, which `bytes` leaves out */
} pindown_stats;

/* Calls pindown_progress first. */
int pindown_cache_stats(pindown_cache* cache, pindown_stats* stats);

/* Sums every cache that this process has had, and calls no backend. The limits, the peak, the monitor and
 * the reason are the largest or latest among them. A forked child counts from zero. */
int pindown_process_stats(pindown_stats* stats);

typedef struct pindown_uncached {
  const char* reason;
  uint64_t count; /* of registrations */
  uint64_t bytes;
} pindown_uncached;

/* Says why the process's registrations were not kept. Fills in up to `capacity` reasons, and returns how
 * many, or a negative errno. There are 32 at most. */
int pindown_process_uncached(pindown_uncached* reasons, size_t capacity);

/* Sets one field from text, by the rules of the setting with that name: "PINDOWN_MAX_BYTES" and "512M", say.
 * "no" for a flag sets it in `flags_off`. Blank text changes nothing. -EINVAL: an unknown name or a bad
 * value. */
int pindown_options_set(pindown_options* options, const char* name, const char* value);

/* Reads the settings as pindown_cache_create would, and replaces each default or automatic field with
 * its value, save for an automatic monitor. */
int pindown_options_resolve(pindown_options* options);

/* The cause of the calling thread's latest error. Valid until its next one. Never NULL. */
const char* pindown_last_error(void);

/* The value of PINDOWN_MONITOR that selects this kind, or "unknown". */
const char* pindown_monitor_name(unsigned kind);

/* Of the library that is loaded, as "MAJOR.MINOR.PATCH". */
const char* pindown_version(void);

#ifdef __cplusplus
}
#endif

#if !defined(PINDOWN_NO_INLINE)
#include <pindown/inline.h>
#endif
#endif
