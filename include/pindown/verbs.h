/* The verbs backend. <pindown/pindown.h> has the conventions for errors, threads and fork. */
#ifndef PINDOWN_VERBS_H
#define PINDOWN_VERBS_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_pd;

/* Fills in a backend that registers in `pd` with ibv_reg_mr_iova. Set its struct_size first. The domain must
 * outlive every cache that uses it. A region's handle is its `struct ibv_mr *`. Remote writes and atomics
 * bring local writing with them, as verbs demands.
 *
 * While ibv_fork_init is in force nothing is kept, and the statistics say why: libibverbs then hides
 * registered pages from forked children, and counts them by address across unmaps. */
int pindown_verbs_backend(struct ibv_pd* pd, pindown_backend* backend);

#ifdef __cplusplus
}
#endif
#endif
