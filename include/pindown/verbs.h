/* These calls connect pindown to libibverbs: a backend for a cache, and a monitor for a program that keeps
 * its own memory regions. pindown(7) explains regions, backends, monitors and the other words. */

/* base.h explains the names in brackets. This header adds:
 *
 * [no verbs] = The library was built without libibverbs, or the program's libibverbs is older than rdma-core
 *   35.
 * [parent's device] = A child must open the device and allocate a protection domain of its own. The call does
 *   not check that. */
#ifndef PINDOWN_VERBS_H
#define PINDOWN_VERBS_H

#include <pindown/monitor.h>
#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_context;
struct ibv_mr;
struct ibv_pd;

/* Fills in a backend that uses libibverbs. Pass `*backend` to pindown_cache_create. The cache then registers
 * memory in the protection domain `pd`, which must outlive it, and pindown_region_handle gives each region's
 * `struct ibv_mr *`. [sized]
 *
 * An acquire's `access` may also have IBV_ACCESS_ON_DEMAND, IBV_ACCESS_HUGETLB and the optional flags of
 * verbs. Remote writes and atomics bring local writing with them, as verbs demands. A GPU's memory is
 * registered as a dmabuf, or else through the peer-memory module. At the limit of an RDMA cgroup the cache
 * evicts, and an acquire fails with -ENOSPC if it cannot.
 *
 * Unbind any memory window before you release its region, which cannot be deregistered otherwise. While
 * ibv_fork_init is in force the cache keeps nothing, as pindown_verbs_why_not_keep explains.
 * -EINVAL: `pd` or `backend` is NULL. [bad size]
 * -ENOSYS: [no verbs]
 * Others: ibv_query_device failed, and this is its error.
 * Threads: [safe] Any thread may pin and unpin through the backend. Fork: [parent's device] */
int pindown_verbs_backend(struct ibv_pd* pd, pindown_backend* backend);

/* Tells whether verbs rules out caching. While ibv_fork_init is in force, libibverbs hides registered pages
 * from forked children. It counts those pages by address, and the count goes wrong if a registration outlives
 * its mapping.
 *
 * pindown_verbs_backend makes this check itself. Use the call as the `why_not_keep` of a backend of your own
 * that registers through libibverbs. It ignores `context`. The first answer is remembered, so do not call it
 * before ibv_fork_init.
 * Returns NULL if registrations may be kept, or else a constant text that gives the reason. A library that
 *   was built without libibverbs cannot tell, and always returns a text that says so.
 * Threads: [safe] Fork: [same] */
const char* pindown_verbs_why_not_keep(void* context);

/* Creates a verbs context's monitor. It works like pindown_monitor_create, and pindown_reg_mr then uses this
 * monitor to watch the memory regions of `context`. Pass it to pindown_monitor_destroy before you close the
 * context.
 * Errors as for pindown_monitor_create.
 * -EINVAL: `context` is NULL.
 * -EBUSY: The context has a monitor already.
 * -ENOSYS: [no verbs]
 * Threads: [safe] Fork: The parent's monitor does not count in a child, which may create its own. */
int pindown_verbs_monitor_create(struct ibv_context* context, uint64_t* counter,
                                 const pindown_options* options, pindown_monitor** monitor);

enum { PINDOWN_REG_WATCH = 1 << 0 };

/* Registers a memory region, with an optional watch. It registers the `length` bytes at `addr` in `pd`, as
 * ibv_reg_mr_iova does, and stores the result in `*mr`. Work requests address the first byte as `hca_va`.
 * `access` is a set of ibv_access_flags, in which remote writes and atomics bring local writing with them.
 * Nothing is cached, and pindown_dereg_mr undoes the call.
 *
 * `flags` is 0 or PINDOWN_REG_WATCH. With that flag, the monitor from pindown_verbs_monitor_create watches
 * the memory. The cookie of its notification is the `struct ibv_mr *`. The errors about monitors and watches
 * arise only with the flag.
 * -EINVAL: `pd` or `mr` is NULL. [bad range] `hca_va` and `addr` lie at different offsets in their pages, or
 *   the range at `hca_va` wraps around. `flags` has an unknown bit.
 * -ENOENT: The context has no monitor.
 * [watch errors]
 * -ENOSYS: [no verbs]
 * Others: ibv_reg_mr_iova failed, and this is its error, which may also be one of those above.
 * Threads: [safe] No thread may destroy the context's monitor meanwhile.
 * Fork: [parent's device] The parent's monitor does not count in a child, so a watch fails there with
 *   -ENOENT. */
int pindown_reg_mr(struct ibv_pd* pd, void* addr, size_t length, uint64_t hca_va, unsigned access,
                   unsigned flags, struct ibv_mr** mr);

/* Deregisters a memory region that may be watched. It ends the watch that pindown_reg_mr began, if there is
 * one, and then calls ibv_dereg_mr. The watch ends even if that fails.
 * -EINVAL: `mr` is NULL.
 * -ENOSYS: [no verbs]
 * Others: ibv_dereg_mr failed, and this is its error, such as -EBUSY while a memory window is bound.
 * Threads: [safe] No thread may destroy the context's monitor meanwhile.
 * Fork: A child must not pass its parent's memory region, as the call would hand it to ibv_dereg_mr. */
int pindown_dereg_mr(struct ibv_mr* mr);

#ifdef __cplusplus
}
#endif
#endif
