/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR BSD-3-Clause */
/* The interface of /dev/pindown, which is much like ummunotify's. Most programs want <pindown/monitor.h>.
 *
 * Each open is one monitor of the opener's address space, and its watches end at the last close. Any other
 * process gets EPERM from the descriptor, and reads 0 in an inherited mapping.
 *
 * mmap  gives one read-only page at offset 0, whose first word starts at 1 and counts changes. EPERM, EINVAL.
 * read  gives whole events, and blocks unless O_NONBLOCK is set. EAGAIN, and EINVAL for a short buffer.
 * poll, epoll and O_ASYNC tell when an event is queued.
 *
 * The counters move, and the event is queued, before the pages can be replaced. A watch is queued once at
 * most, and further changes widen its range, so the queue cannot overflow. Changes of protection give no
 * event: mprotect, fork, NUMA hinting and soft-dirty tracking. Some events come for pages that stay.
 *
 * The structs are the same for 32-bit and 64-bit callers. An ioctl's struct grows at the end, and the
 * request's number carries its size, so old programs keep working. Zero what you do not set: a longer struct
 * whose extra bytes are not zero gets E2BIG. */
#ifndef PINDOWN_DEVICE_H
#define PINDOWN_DEVICE_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define PINDOWN_DEVICE_PATH "/dev/pindown"
#define PINDOWN_DEVICE_VERSION 1

#define PINDOWN_FEATURE_MAPPED_COUNTER 1
#define PINDOWN_FEATURE_PLACED_COUNTER 2

struct pindown_device_info {
  __u32 version;
  __u32 features;
  __aligned_u64 watches;     /* of the user who opened the device, in all of that user's monitors */
  __aligned_u64 max_watches; /* for each user */
};

struct pindown_device_watch {
  __aligned_u64 cookie;
  __aligned_u64 address;
  __aligned_u64 length;
  __aligned_u64 flags; /* 0 */
};

struct pindown_device_unwatch {
  __aligned_u64 cookie;
};

struct pindown_device_counter {
  __aligned_u64 address; /* of an aligned 64-bit word in private memory, or 0 for none */
};

/* The placed counter's page was unmapped, and the module no longer writes it. The cookie is 0. */
#define PINDOWN_EVENT_COUNTER_LOST 1

/* What read returns. The range covers every change to the watch since its last event. */
struct pindown_device_event {
  __aligned_u64 cookie;
  __aligned_u64 address;
  __aligned_u64 length;
  __aligned_u64 flags;
};

#define PINDOWN_IOCTL_TYPE 0xD7
#define PINDOWN_IOCTL_INFO _IOR(PINDOWN_IOCTL_TYPE, 0, struct pindown_device_info)
/* Watches the pages of a range until it is removed. It waits for changes that are under way. EEXIST: the
 * cookie is in use. EFAULT: unmapped. EOPNOTSUPP: a device's or inaccessible mapping. ENOSPC: the limit.
 * EINVAL. */
#define PINDOWN_IOCTL_WATCH _IOW(PINDOWN_IOCTL_TYPE, 1, struct pindown_device_watch)
/* Removes a watch and its queued event. ENOENT. */
#define PINDOWN_IOCTL_UNWATCH _IOW(PINDOWN_IOCTL_TYPE, 2, struct pindown_device_unwatch)
/* Pins a word of yours, and adds 1 to it at each change. Do not discard its page. End the placement before
 * you reuse the word, since a child's copy of the descriptor keeps the monitor alive. EINVAL: unaligned.
 * EFAULT: not writable. EOPNOTSUPP: not private. */
#define PINDOWN_IOCTL_PLACE_COUNTER _IOW(PINDOWN_IOCTL_TYPE, 3, struct pindown_device_counter)

#endif
