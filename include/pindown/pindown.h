/* pindown is a registration cache whose hits are never stale. A cache pins (registers) and unpins
 * (deregisters) memory through a backend, such as verbs or io_uring. A region is one registration. It is held
 * from an acquire until the matching release, and idle when nobody holds it. An acquire that a cached region
 * serves is a hit, and any other is a miss. The cache evicts idle regions to stay within its budget, which
 * limits what is pinned. Its monitor watches for memory that is unmapped or replaced. A region ends when its
 * memory changes, or when it is evicted, flushed or merged into a larger one. It then serves no more hits,
 * and is unpinned once it is idle. */

/* Each call's comment is also its manual page. A name in brackets stands for one of the texts below. The
 * first two apply without being named: one to each int that has no "Returns", and the other to every call.
 *
 * [status] = 0 on success. [or errno]
 * [every call] = The call is not safe in a signal handler, and is not a cancellation point.
 * [or errno] = On failure it returns a negative errno, and pindown_last_error describes the cause.
 *
 * [sized] = Zero each struct that has a `struct_size`, and set that field to the struct's size, before you
 *   use it.
 * [held] = You must hold the region, or be in a listener's callback for it.
 * [no key] = It is 0 if `region` is NULL, its cache has been destroyed, or the backend has no `keys`
 *   callback.
 * [flushed] = Those that are idle are unpinned before the call returns, and those that are held at their last
 *   release.
 * [inlined] = With GCC or Clang, the common case is compiled into your program, and works with every later
 *   library. Define PINDOWN_NO_INLINE before the header to have a plain call.
 * [descriptor] = Wait for it with poll or epoll, and do not read or close it. If the program has closed it,
 *   the call stores -1.
 * [promise] = Without the kernel module, each hit in shared memory or a mapped file makes a system call,
 *   and a few kinds are not kept. With this call you promise that nobody truncates the memory's file or
 *   punches holes in it, and that you change the mapping only through libc. The promise lasts until the pages
 *   are unmapped or the monitor has to start afresh. With the module, or the monitor `none`, it has no
 *   effect.
 *
 * [safe] = Several threads may make this call at once.
 * [own struct] = Several threads may make this call at once, each with its own struct.
 * [calls backend] = The backend's and the listener's callbacks may run on the calling thread.
 * [may unpin] = The call may unpin regions, and run the listener's callbacks, on the calling thread.
 *
 * [same] = The call works the same in a child.
 * [creates] = A child may create caches of its own. One that it inherits starts empty.
 * [restarts] = In a child, an inherited cache starts empty, and never unpins what the parent pinned. The
 *   first call that uses it there starts a new monitor, and can fail as pindown_cache_create does.
 * [parent's region] = A child may make this call for a region that was held at the fork. The registration is
 *   still the parent's, so the child must not use it for transfers.
 *
 * [bad range] = `addr` is NULL, `length` is 0, or the range wraps around.
 * [bad iova] = `iova` and `addr` lie at different offsets in their pages, or the range at `iova` wraps
 *   around.
 * [bad access] = `access` has a bit that the cache and its backend do not know.
 * [bad size] = A `struct_size` is too small or too large, or is no multiple of 8.
 * [bad options] = An option, or its environment variable, has a bad value. [bad size]
 * [newer struct] = A struct sets a field that this version of the library does not know.
 * [no memory] = The library has no memory for its own records.
 * [start errors] =
 *     -EMFILE: The process has 4,096 caches and monitors already, or has no descriptor to spare.
 *     -ENOMEM: [no memory]
 *     Others: The kind of monitor that you chose cannot start: -ENOENT if the kernel module is not loaded,
 *       for example, or -EPERM if userfaultfd is forbidden. The system refused a thread or a descriptor.
 * [room errors] =
 *     -ENOMEM: Held regions fill a budget that was given as a number, without PINDOWN_SOFT_BUDGET. The
 *       system's limit on pinned memory is reached, and eviction did not help. [no memory]
 *     -ENOSPC: The backend can make no more registrations, and eviction did not help. After this error or
 *       -ENOMEM, the descriptor of pindown_cache_fd tells when to try again.
 *     -E2BIG: It can never fit: it is larger than that budget, RLIMIT_MEMLOCK or the backend's longest
 *       registration.
 * [pin errors] = [room errors]
 *     Others: The backend refused the memory, and this is its error, such as -EFAULT for unmapped memory.
 * [watch errors] =
 *     -EFAULT: Part of the memory is not mapped.
 *     -EOPNOTSUPP: The monitor cannot watch memory of this kind, or the process has doubt and no
 *       userfaultfd.
 *     -EAGAIN: The mapping was changing at that moment, or a discard of it may still be under way.
 *     -EBUSY: Another userfaultfd has the memory.
 *     -ENOSPC: The process is near its limit of mappings, or the user has all the watches that the kernel
 *       module allows.
 *     -ENOMEM: [no memory]
 *     -EIO: The program closed the monitor's descriptor.
 * [descriptor errors] =
 *     -EMFILE, -ENFILE: The process or the system has no descriptor to spare.
 *     Others: eventfd or epoll failed, and this is its error. */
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
   * region with no right to write is kept only in pages that are the process's own. */
  PINDOWN_BACKEND_LONG_TERM_PINS = 1 << 5
};

/* What pins memory. The callbacks run on the threads that call the cache, several at once, and under no
 * lock of the cache's. They may allocate, map, unmap and block. They may not call this cache. If only one
 * thread has ever called the cache, `unpin` may also run inside that thread's call of mbind, move_pages,
 * migrate_pages, MADV_COLLAPSE or fork, for an idle region that is in its way. */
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

/* The bits of pindown_options.flags. */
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
  /* Unpin ended regions at once, from a thread of the cache's own. Set it only if that thread may call
   * `unpin`. In `flags_off`, it also keeps the cache from the library's own thread. */
  PINDOWN_PROGRESS_THREAD = 1 << 3,
  /* Where the process has doubt and cannot use a userfaultfd, watch by the hooks alone. A hit can then be
   * stale. It is for guarding a cache that would otherwise have less protection still. */
  PINDOWN_TRUST_HOOKS = 1 << 4
};

/* A limit is a number, PINDOWN_AUTO or PINDOWN_UNLIMITED. A field that is 0 comes from the environment. */
typedef struct pindown_options {
  size_t struct_size;
  uint32_t monitor; /* a pindown_monitor_kind */
  uint32_t flags;
  uint64_t max_bytes;
  uint64_t max_regions;
  uint64_t local_ranks; /* the processes that share this node's automatic budget; 0 means 1 */
  /* For the regions of GPU memory and dmabufs, which max_bytes does not count. One that does not fit beside
   * those that are held is not kept. PINDOWN_AUTO is half the node's own memory, over local_ranks. */
  uint64_t max_device_bytes;
  uint64_t flags_off; /* flags that stay off, whatever the environment says */
} pindown_options;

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

/* Destroys a cache and all of its registrations. It unpins every region, even those that are held, and the
 * backend is never called again. A region that is still held then has a NULL handle and keys of 0. You should
 * still pass it to pindown_release, because the last release frees the cache's memory. A NULL `cache` is
 * ignored.
 * Threads: No other call on the cache may be running, not even a release.
 * Fork: A child may destroy an inherited cache. That unpins only what the child itself registered.
 * See: pindown_cache_create. */
void pindown_cache_destroy(pindown_cache* cache);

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

/* Gives back one reference to a region. Call it once for each acquire, successful lookup or pindown_hold,
 * when the transfer has completed. The region normally stays cached. If this was its last reference, and it
 * has ended, was not kept, or lies in private memory that has changed, it is unpinned before the call
 * returns. The call does nothing if `cache` or `region` is NULL. A release too many is ignored if nobody
 * holds the region, and otherwise takes that holder's reference. [inlined]
 * Threads: [safe] The thread that releases need not be the one that acquired. [may unpin]
 * Fork: A child may release a region that was held at the fork. The parent's registration stays as it is.
 * See: pindown_acquire. */
PINDOWN_HOT void pindown_release(pindown_cache* cache, pindown_region* region);

/* Gives the backend's handle for a region. With the verbs backend, that is the region's `struct ibv_mr *`,
 * which you must not deregister. [held] [inlined]
 * Returns the handle, or NULL if `region` is NULL or its cache has been destroyed.
 * Threads: [safe] Fork: [parent's region] */
PINDOWN_HOT void* pindown_region_handle(const pindown_region* region);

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

/* Lets a cache keep a range of shared memory. The range is the pages that hold the `length` bytes at `addr`.
 * [promise]
 * -EINVAL: `cache` is NULL. [bad range]
 * [watch errors]
 * Threads: [safe] Fork: A child does not inherit the promise. [restarts] */
int pindown_keep_shared(pindown_cache* cache, const void* addr, size_t length);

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

/* Sets one option from text. `name` is the environment variable for a field or flag of `*options`, such as
 * "PINDOWN_MAX_BYTES". `value` is written as pindown(7) describes, such as "512M". A blank value changes
 * nothing. For a flag, "no" sets its bit in `flags_off`. [sized]
 * -EINVAL: `options`, `name` or `value` is NULL. No option has that name, or the value is bad. [bad size]
 * -E2BIG: [newer struct]
 * Threads: [own struct] Fork: [same] */
int pindown_options_set(pindown_options* options, const char* name, const char* value);

/* Works out the options that a cache would use. It reads the environment as pindown_cache_create does, and
 * replaces each field of `*options` that is zero or automatic with its value. An automatic monitor stays
 * PINDOWN_MONITOR_AUTO, and no backend's limits are taken into account. [sized]
 *
 * The result is meant for display. A cache that is created from it takes the numbers as limits that you set,
 * and not as automatic ones.
 * -EINVAL: `options` is NULL. [bad options]
 * -E2BIG: [newer struct]
 * Threads: [own struct] Fork: [same] */
int pindown_options_resolve(pindown_options* options);

/* Describes the calling thread's latest error. After a pindown call returns a negative errno, this text names
 * the cause, and often the remedy. A call that succeeds does not clear it.
 * Returns a text that stays valid until the thread's next error or its exit. It is empty before the first
 *   error, and never NULL.
 * Threads: Each thread has its own text. Fork: A child starts with the text of the thread that forked. */
const char* pindown_last_error(void);

/* Tells what could change pages where no hook sees it. Such a thing is called doubt, and a compiler that
 * works at run time is the usual cause. With doubt, the default monitor adds a userfaultfd, or else keeps
 * nothing. The process is examined when it makes its first cache or monitor, unless that uses the kernel
 * module.
 * Returns a text that names the first cause and its file, or NULL if there is no doubt. You must not free it.
 * Threads: [safe] Fork: A child is examined anew. */
const char* pindown_doubt(void);

/* Starts recycling large blocks. From now, a block that the program frees may be kept for a later malloc,
 * with its pages and its registrations. It works only under `pindown run`, where a process's first cache or
 * monitor starts it too. So call it only if you have neither, or to learn why it does not run.
 * -EOPNOTSUPP: The process was not started by `pindown run`, or the recycler has to step aside.
 * Threads: [safe] Fork: A fork first frees the blocks that are kept. A child must start recycling anew.
 * See: pindown_process_stats. */
int pindown_recycle(void);

/* Gives the name of a kind of monitor. `kind` is a pindown_monitor_kind, such as pindown_monitor_get_kind and
 * the statistics give. The name is the value of the environment variable PINDOWN_MONITOR that selects it.
 * Returns a constant text, which is "unknown" for PINDOWN_MONITOR_DEFAULT and for a number that is no kind.
 * Threads: [safe] Fork: [same] */
const char* pindown_monitor_name(unsigned kind);

/* Gives the version of the library that is loaded. It may differ from that of the headers that you compiled
 * with, which PINDOWN_VERSION_MAJOR, PINDOWN_VERSION_MINOR and PINDOWN_VERSION_PATCH give.
 * Returns a constant text of the form "MAJOR.MINOR.PATCH".
 * Threads: [safe] Fork: [same] */
const char* pindown_version(void);

#ifdef __cplusplus
}
#endif

#if !defined(PINDOWN_NO_INLINE)
#include "inline.h"
#endif
#endif
