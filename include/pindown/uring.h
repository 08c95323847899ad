/* The io_uring backend lets a cache register memory as a ring's fixed buffers. pindown(7) explains regions,
 * backends and the other words. */

/* base.h explains the names in brackets. This header adds:
 *
 * [no liburing] = The library was built without liburing, and the error's text says so. */
#ifndef PINDOWN_URING_H
#define PINDOWN_URING_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

struct io_uring;
typedef struct pindown_uring pindown_uring;

/* Sets up a ring's table of fixed buffers. It registers an empty table of `slots` buffers with `ring`, and
 * stores the object that manages the table in `*uring`. Pass that to pindown_uring_backend. If `slots` is 0,
 * the table has the most that the kernel allows, which is 16,384.
 *
 * If `ring` is NULL, the object makes a ring of its own, which pindown_uring_ring gives. A ring of yours must
 * have no buffers registered, and must outlive the object.
 * -EINVAL: `uring` is NULL. `slots` is more than 16,384. The kernel is older than Linux 5.19.
 * -EBUSY: The ring has buffers already.
 * -EBADF: The ring has only a registered descriptor, and no ordinary one.
 * -EPERM: The sysctl kernel.io_uring_disabled or a seccomp profile forbids io_uring.
 * -ENOMEM: There is no memory for the ring or the table, or RLIMIT_MEMLOCK has no room for the ring.
 * -ENOSYS: The kernel lacks io_uring, or a seccomp profile hides it. [no liburing]
 * Others: The kernel refused the ring or the table, and this is its error.
 * Threads: [safe] If the ring has IORING_SETUP_SINGLE_ISSUER, call it on the thread that submits.
 * Fork: A child may create an object of its own, for a ring of its own.
 * See: pindown_uring_destroy. */
int pindown_uring_create(struct io_uring* ring, unsigned slots, pindown_uring** uring);

/* Removes a ring's table of fixed buffers. It frees the object from pindown_uring_create, and closes the ring
 * if the object made it. Destroy the caches that use it first. A NULL `uring` is ignored.
 *
 * Before Linux 6.13, the table cannot be removed while a request on a fixed buffer or fixed file is pending.
 * The call then waits three seconds at most, and if the request is still pending leaves your ring with an
 * empty table.
 * Threads: No other call may be using the object. If the ring has IORING_SETUP_SINGLE_ISSUER, only the thread
 *   that submits can remove the table.
 * Fork: A child may destroy an inherited object. The parent's buffers stay registered. */
void pindown_uring_destroy(pindown_uring* uring);

/* Gives the ring that has the fixed buffers. Submit the requests that use them to this ring. It is the one
 * that you gave to pindown_uring_create, or else the one that the object made.
 * Returns the ring, or NULL if `uring` is NULL or the library was built without liburing.
 * Threads: [safe] liburing does not let two threads submit to one ring at once.
 * Fork: A child gets the ring that it shares with its parent, and should not submit to it. */
struct io_uring* pindown_uring_ring(pindown_uring* uring);

/* Fills in a backend that uses io_uring. Pass `*backend` to pindown_cache_create. Each region is then a fixed
 * buffer, and pindown_region_lkey gives its `buf_index`. [sized]
 *
 * With this backend, an acquire fails with -EFAULT for memory that is not writable, with -E2BIG for more than
 * 1 GiB, and with -ENOSPC when every slot of the table is held. It fails with -EOPNOTSUPP for a device
 * address that differs from the buffer's own. Before Linux 6.5 it also gives -EOPNOTSUPP for System V
 * segments and for mappings of files on disk, which include initialised static data.
 * -EINVAL: `uring` or `backend` is NULL. [bad size]
 * -ENOSYS: [no liburing]
 * Threads: [safe] If the ring has IORING_SETUP_SINGLE_ISSUER, only the thread that submits can pin and unpin.
 *   Another thread's miss fails with -EEXIST, and its unpins wait for the submitter's next miss, flush or
 *   pindown_progress.
 * Fork: A child shares the ring with its parent, so its acquires through an inherited object fail with
 *   -ECHILD.
 * See: pindown_uring_create. */
int pindown_uring_backend(pindown_uring* uring, pindown_backend* backend);

#ifdef __cplusplus
}
#endif
#endif
