/* The io_uring backend, whose registrations are fixed buffers. <pindown/pindown.h> has the conventions for
 * errors and threads. */
#ifndef PINDOWN_URING_H
#define PINDOWN_URING_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

struct io_uring;
typedef struct pindown_uring pindown_uring;

/* Registers an empty table of `slots` fixed buffers (0: the most there can be, 16,384) with `ring`, or with
 * a ring of its own if that is NULL. The ring must have no buffers yet and must outlive this object. If it
 * has IORING_SETUP_SINGLE_ISSUER, another thread's miss fails with -EEXIST, and its unpins wait for the
 * issuer's next miss, flush or pindown_progress.
 * -EINVAL: too many slots. -EBUSY: the ring has buffers. -EBADF: it has only a registered descriptor.
 * -EPERM, -ENOSYS: io_uring is forbidden. */
int pindown_uring_create(struct io_uring* ring, unsigned slots, pindown_uring** uring);

/* Destroy its caches first. In a forked child this leaves the parent's buffers alone. NULL is ignored.
 * Before Linux 6.13 the table cannot be removed while a request on a fixed buffer or file is pending. The
 * call then waits two seconds at most, and leaves the caller's ring with an empty table. */
void pindown_uring_destroy(pindown_uring* uring);

/* The ring to submit to. */
struct io_uring* pindown_uring_ring(pindown_uring* uring);

/* Fills in a backend; set its struct_size first. A region's lkey is the buf_index of its fixed buffer.
 * An acquire then fails with -EFAULT for memory that is not writable, -E2BIG above 1 GiB, -EOPNOTSUPP for an
 * iova that is not the address or before Linux 6.5 for initialised static data and other files on disk, and
 * -ECHILD in a forked child, which shares the ring with its parent. */
int pindown_uring_backend(pindown_uring* uring, pindown_backend* backend);

#ifdef __cplusplus
}
#endif
#endif
