/* Notifications of page changes, for programs that keep a cache of their own. <pindown/pindown.h> has the
 * conventions for errors and threads, and docs/monitor.md shows the use.
 *
 * Fork. In a child, an inherited monitor's counter stands still and its calls fail with -ECHILD. The child
 * may destroy it, and create another. */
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

/* `*counter` moves before any call that changes watched pages returns, and at times when none has changed.
 * It must be aligned, in private memory, and stay mapped until the monitor is destroyed. Of the options,
 * which may be NULL, `monitor` and PINDOWN_KEEP_SHARED count.
 * -EINVAL: a bad argument or setting. Others: a monitor that was asked for by name cannot start. */
int pindown_monitor_create(uint64_t* counter, const pindown_options* options, pindown_monitor** monitor);

/* Ends every watch. No other call on the monitor may be running. NULL is ignored. */
void pindown_monitor_destroy(pindown_monitor* monitor);

/* Gives a descriptor that is readable while notifications may be waiting. The monitor owns it. */
int pindown_monitor_fd(pindown_monitor* monitor, int* fd);

/* Gives the pindown_monitor_kind in force now. `hybrid` becomes `strict` at the first raw unmap of watched
 * memory. Under `strict` and `uffd`, such an unmap is sure to have moved the counter only after a call of
 * pindown_monitor_probe or pindown_monitor_get. */
int pindown_monitor_get_kind(pindown_monitor* monitor, unsigned* kind);

/* Watches the pages that hold these bytes, until their one notification has been fetched. Watch first and
 * pin afterwards. After an error, do not keep what you pin.
 * -EEXIST: the cookie is in use. -EFAULT: unmapped memory. -EOPNOTSUPP: this monitor cannot see changes to
 * such memory. -EAGAIN: the pages are changing. -EBUSY: another userfaultfd has them. -ENOSPC: too many. */
int pindown_monitor_watch(pindown_monitor* monitor, const void* addr, size_t length, uint64_t cookie);

/* As pindown_monitor_watch, and also for the mappings of files that a cache would keep. Returns 1 for such a
 * watch. A change to its file moves the counter only in a call of pindown_monitor_probe or
 * pindown_monitor_get, so probe before each use. */
int pindown_monitor_watch_shared(pindown_monitor* monitor, const void* addr, size_t length, uint64_t cookie);

/* Ends a watch, and drops its notification if one is waiting. -ENOENT: there is none, or it has ended. */
int pindown_monitor_unwatch(pindown_monitor* monitor, uint64_t cookie);

/* Fills in up to `capacity` notifications, and returns how many, or a negative errno. Each ends its watch.
 * It never waits for a change, and is a full memory barrier. If more remain, the counter moves again. */
int pindown_monitor_get(pindown_monitor* monitor, pindown_notification* notifications, size_t capacity);

/* Waits until every change to these watched bytes has moved the counter, raw unmaps too. Call it before you
 * read the counter, if the kind is `strict` or `uffd`, or the watch is on a file. It makes a system call only
 * for memory that needs one. */
int pindown_monitor_probe(pindown_monitor* monitor, const void* addr, size_t length);

#ifdef __cplusplus
}
#endif
#endif
