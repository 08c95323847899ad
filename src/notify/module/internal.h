/* SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause */
#ifndef PINDOWN_INTERNAL_H
#define PINDOWN_INTERNAL_H

#include <linux/atomic.h>
#include <linux/fs.h>
#include <linux/mutex.h>
#include <linux/rbtree.h>
#include <linux/spinlock.h>
#include <linux/wait.h>

#include "device.h"

struct pindown_quota;
struct pindown_watch;

/* One for each open of the device. */
struct pindown_monitor {
	struct mm_struct *mm; /* of the opener; no other may use the monitor */
	struct pindown_quota *quota;
	atomic64_t *mapped_count; /* a page of its own */
	wait_queue_head_t readers;
	struct fasync_struct *fasync;

	/* Guards the next three. A notifier never takes it. */
	struct mutex mutex;
	struct rb_root cookies;
	struct page *placed_page;
	struct pindown_watch *placed_watch;

	/* Guards the rest, and is the only lock of ours in a notifier. */
	spinlock_t lock;
	struct list_head queue;
	atomic64_t *placed_count;
};

/* watch.c */
int pindown_watch(struct pindown_monitor *monitor,
		  const struct pindown_device_watch *request);
int pindown_unwatch(struct pindown_monitor *monitor, u64 cookie);
void pindown_unwatch_all(struct pindown_monitor *monitor);
int pindown_place_counter(struct pindown_monitor *monitor, u64 address);
bool pindown_has_events(struct pindown_monitor *monitor);
ssize_t pindown_take_events(struct pindown_monitor *monitor,
			    struct pindown_device_event __user *events,
			    size_t most);

/* quota.c */
struct pindown_quota *pindown_quota_get(void);
void pindown_quota_put(struct pindown_quota *quota);
bool pindown_quota_charge(struct pindown_quota *quota);
void pindown_quota_uncharge(struct pindown_quota *quota);
void pindown_quota_report(struct pindown_quota *quota,
			  struct pindown_device_info *info);

#endif
