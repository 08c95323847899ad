/* A monitor tells a program that keeps a cache of its own when memory is unmapped or replaced. You give it a
 * watch for each buffer, with a number of your choice called a cookie. When watched pages change, it moves a
 * counter of yours and queues a notification.
 * pindown(7) describes the kinds of monitor, and docs/monitor.md shows their use. */

/* base.h explains the names in brackets. This header adds:
 *
 * [parent's monitor] =
 *     -ECHILD: The monitor belongs to the parent process.
 *     Fork: In a child, the call fails with -ECHILD on an inherited monitor. Create a new one there. */
#ifndef PINDOWN_MONITOR_H
#define PINDOWN_MONITOR_H

#include <pindown/pindown.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pindown_monitor pindown_monitor;

typedef struct pindown_notification {
  uint64_t cookie;
  void* addr; /* the pages of the watch that have changed, or more of them */
  size_t length;
} pindown_notification;

/* Creates a monitor of changes to memory. The monitor is stored in `*monitor`, and pindown_monitor_watch
 * tells it what to watch. It moves `*counter` before any call that changes watched pages returns, and
 * sometimes when nothing has changed. Before you trust your cache, read the counter through
 * pindown_monitor_count, and call pindown_monitor_get if it has moved.
 *
 * The counter must be aligned to 8 bytes, lie in private memory, and stay mapped until the monitor is
 * destroyed. `options` may be NULL. Only its `monitor` field and the flags PINDOWN_KEEP_SHARED and
 * PINDOWN_TRUST_HOOKS are used.
 * -EINVAL: `counter` or `monitor` is NULL. `counter` is not aligned. [bad options]
 * -E2BIG: [newer struct]
 * [start errors]
 * Threads: [safe] Fork: A child may create a monitor of its own. The counter of an inherited one stands
 *   still. */
int pindown_monitor_create(uint64_t* counter, const pindown_options* options, pindown_monitor** monitor);

/* Destroys a monitor and all of its watches. The counter does not move afterwards, so you may free it. A NULL
 * `monitor` is ignored.
 * Threads: No other call on the monitor may be running. For the monitor of a verbs context, that includes
 *   pindown_reg_mr and pindown_dereg_mr in that context.
 * Fork: A child may pass an inherited monitor. The call then does nothing. */
void pindown_monitor_destroy(pindown_monitor* monitor);

/* Gets a descriptor that signals notifications. The descriptor, stored in `*fd`, is readable while
 * pindown_monitor_get may have something to fetch. [descriptor]
 * -EINVAL: `monitor` or `fd` is NULL.
 * [descriptor errors]
 * Threads: [safe] [parent's monitor] */
int pindown_monitor_fd(pindown_monitor* monitor, int* fd);

/* Tells which kind of monitor is in force. It stores a pindown_monitor_kind in `*kind`. The answer can
 * change: when the process comes to have doubt, `hybrid` becomes `strict`, or `none` if it cannot use a
 * userfaultfd.
 * -EINVAL: `monitor` or `kind` is NULL.
 * Threads: [safe] [parent's monitor]
 * See: pindown_monitor_name, pindown_doubt. */
int pindown_monitor_get_kind(pindown_monitor* monitor, unsigned* kind);

/* Starts to watch a buffer for changes. It watches the pages that hold the `length` bytes at `addr`. When
 * they change, pindown_monitor_get gives one notification with your `cookie`, and that ends the watch.
 *
 * Watch the memory first and register it afterwards, so that no change falls between the two. If the call
 * fails, use the registration once and do not keep it. Without the kernel module or PINDOWN_KEEP_SHARED,
 * shared memory and mapped files need pindown_monitor_watch_shared.
 * -EINVAL: `monitor` is NULL. [bad range]
 * -EEXIST: Another watch has this cookie.
 * [watch errors]
 * Threads: [safe] [parent's monitor]
 * See: pindown_monitor_unwatch. */
int pindown_monitor_watch(pindown_monitor* monitor, const void* addr, size_t length, uint64_t cookie);

/* Starts a watch that may cover a file. It works like pindown_monitor_watch, and also accepts shared
 * memory and mapped files. What another process does to those moves the counter only when you name the
 * buffer to pindown_monitor_count or pindown_monitor_probe.
 * Returns 1 if the buffer is such memory, and 0 for an ordinary watch. [or errno]
 * Errors as for pindown_monitor_watch.
 * Threads: [safe] [parent's monitor] */
int pindown_monitor_watch_shared(pindown_monitor* monitor, const void* addr, size_t length, uint64_t cookie);

/* Stops one watch. It ends the watch that pindown_monitor_watch began with this `cookie`, and drops its
 * notification if one is waiting.
 * -ENOENT: No watch has this cookie, perhaps because its notification has been fetched.
 * -EINVAL: `monitor` is NULL.
 * Threads: [safe] [parent's monitor] */
int pindown_monitor_unwatch(pindown_monitor* monitor, uint64_t cookie);

/* Fetches the notifications of changed memory. It fills in up to `capacity` elements of `notifications`, and
 * each of them ends its watch. If more remain, the counter moves again. The call does not wait for a change
 * to happen.
 * Returns the number of elements that it filled in, which may be 0. [or errno]
 * -EINVAL: `monitor` or `notifications` is NULL.
 * Threads: [safe] It is a full memory barrier. Each notification goes to one thread only, so keep other
 *   threads from using your cache until that one has dropped the entry.
 * [parent's monitor]
 * See: pindown_monitor_watch, pindown_monitor_fd. */
int pindown_monitor_get(pindown_monitor* monitor, pindown_notification* notifications, size_t capacity);

/* Reads the counter, with every change counted. This is the one check to make before you trust an entry of
 * your cache, under every kind of monitor. The `length` bytes at `addr` are those that you are about to use.
 * If you never call pindown_monitor_watch_shared, they may be NULL and 0.
 *
 * The call enters the kernel only for shared memory, and where the monitor uses a userfaultfd.
 * Returns the counter's value, or 0 if `monitor` is NULL.
 * Threads: [safe] Fork: The counter of an inherited monitor stands still.
 * See: pindown_monitor_get. */
uint64_t pindown_monitor_count(pindown_monitor* monitor, const void* addr, size_t length);

/* Waits for late changes to reach the counter. It does what pindown_monitor_count does for the `length`
 * bytes at `addr`, but checks its arguments, and leaves it to you to read the counter.
 * -EINVAL: `monitor` is NULL. [bad range]
 * Threads: [safe] [parent's monitor] */
int pindown_monitor_probe(pindown_monitor* monitor, const void* addr, size_t length);

#ifdef __cplusplus
}
#endif
#endif
