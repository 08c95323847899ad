/* Versions, errors, and what the other headers share. Include it through <pindown/pindown.h>. */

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
 * [bad size] = A `struct_size` is too small or too large, or ends inside a field.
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
#ifndef PINDOWN_BASE_H
#define PINDOWN_BASE_H

#include <stddef.h>
#include <stdint.h>

/* Of these headers. pindown_version() gives the library's. */
#define PINDOWN_VERSION_MAJOR 0
#define PINDOWN_VERSION_MINOR 3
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

typedef struct pindown_cache pindown_cache;
typedef struct pindown_region pindown_region;

/* Describes the calling thread's latest error. After a pindown call returns a negative errno, this text names
 * the cause, and often the remedy. A call that succeeds does not clear it.
 * Returns a text that stays valid until the thread's next error or its exit. It is empty before the first
 *   error, and never NULL.
 * Threads: Each thread has its own text. Fork: A child starts with the text of the thread that forked. */
const char* pindown_last_error(void);

/* Gives the version of the library that is loaded. It may differ from that of the headers that you compiled
 * with, which PINDOWN_VERSION_MAJOR, PINDOWN_VERSION_MINOR and PINDOWN_VERSION_PATCH give.
 * Returns a constant text of the form "MAJOR.MINOR.PATCH".
 * Threads: [safe] Fork: [same] */
const char* pindown_version(void);

#ifdef __cplusplus
}
#endif
#endif
