/* The verbs backend, and a monitor for verbs. <pindown/pindown.h> has the conventions for errors, threads and
 * fork. */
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

/* Fills in a backend that registers in `pd` with ibv_reg_mr_iova. Set its struct_size first. The domain must
 * outlive every cache that uses it. A region's handle is its `struct ibv_mr *`. Remote writes and atomics
 * bring local writing with them, as verbs demands. A region cannot be deregistered while a memory window is
 * bound to it, so unbind before the release. At the limit of an RDMA cgroup the cache evicts, and an acquire
 * fails with -ENOSPC if it cannot.
 *
 * `access` may also have IBV_ACCESS_ON_DEMAND, IBV_ACCESS_HUGETLB and the optional flags. Device memory is
 * registered as a dmabuf, or else through the peer-memory module.
 *
 * While ibv_fork_init is in force nothing is kept, and the statistics say why: libibverbs then hides
 * registered pages from forked children, and counts them by address across unmaps. */
int pindown_verbs_backend(struct ibv_pd* pd, pindown_backend* backend);

/* That check, as a `why_not_keep` for a backend of your own that ends in verbs. It ignores `context`. */
const char* pindown_verbs_why_not_keep(void* context);

/* As pindown_monitor_create, for the monitor that watches this context's regions. Destroy it before the
 * context. -EBUSY: the context has one already. */
int pindown_verbs_monitor_create(struct ibv_context* context, uint64_t* counter,
                                 const pindown_options* options, pindown_monitor** monitor);

enum { PINDOWN_REG_WATCH = 1 << 0 };

/* Registers with `hca_va` as the device's address for `addr`, and caches nothing. With PINDOWN_REG_WATCH the
 * context's monitor watches the region, and the cookie of its notification is the `struct ibv_mr *`.
 * -ENOENT: the context has no monitor. Others as for pindown_monitor_watch and ibv_reg_mr_iova. */
int pindown_reg_mr(struct ibv_pd* pd, void* addr, size_t length, uint64_t hca_va, unsigned access,
                   unsigned flags, struct ibv_mr** mr);

/* Ends the region's watch, if it has one, and then deregisters it. */
int pindown_dereg_mr(struct ibv_mr* mr);

#ifdef __cplusplus
}
#endif
#endif
