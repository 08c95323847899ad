// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/* /dev/pindown: tells a process when the pages behind its addresses change. */
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/poll.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "internal.h"

/* What a forked child finds in place of the mapped counter. */
static struct page *blank_page;

/* NULL in any process but the opener. */
static struct pindown_monitor *own_monitor(struct file *file)
{
	struct pindown_monitor *monitor = file->private_data;

	return monitor->mm == current->mm ? monitor : NULL;
}

static void free_monitor(struct pindown_monitor *monitor)
{
	if (monitor->quota)
		pindown_quota_put(monitor->quota);
	free_page((unsigned long)monitor->mapped_count);
	kfree(monitor);
}

static int pindown_open(struct inode *inode, struct file *file)
{
	struct pindown_monitor *monitor;

	if (!current->mm)
		return -EINVAL;
	monitor = kzalloc(sizeof(*monitor), GFP_KERNEL_ACCOUNT);
	if (!monitor)
		return -ENOMEM;
	monitor->quota = pindown_quota_get();
	monitor->mapped_count = (void *)get_zeroed_page(GFP_KERNEL_ACCOUNT);
	if (!monitor->quota || !monitor->mapped_count) {
		free_monitor(monitor);
		return -ENOMEM;
	}
	atomic64_set(monitor->mapped_count, 1);
	init_waitqueue_head(&monitor->readers);
	mutex_init(&monitor->mutex);
	spin_lock_init(&monitor->lock);
	INIT_LIST_HEAD(&monitor->queue);
	monitor->mm = current->mm;
	mmgrab(monitor->mm);
	file->private_data = monitor;
	return stream_open(inode, file);
}

static int pindown_release(struct inode *inode, struct file *file)
{
	struct pindown_monitor *monitor = file->private_data;

	pindown_unwatch_all(monitor);
	mmdrop(monitor->mm);
	free_monitor(monitor);
	return 0;
}

static ssize_t pindown_read(struct file *file, char __user *buffer, size_t size,
			    loff_t *position)
{
	struct pindown_monitor *monitor = own_monitor(file);
	const size_t each = sizeof(struct pindown_device_event);
	ssize_t taken;

	if (!monitor)
		return -EPERM;
	if (size < each)
		return -EINVAL;
	for (;;) {
		taken = pindown_take_events(monitor, (void __user *)buffer,
					    size / each);
		if (taken)
			return taken < 0 ? taken : taken * each;
		if (file->f_flags & O_NONBLOCK)
			return -EAGAIN;
		if (wait_event_interruptible(monitor->readers,
					     pindown_has_events(monitor)))
			return -ERESTARTSYS;
	}
}

static __poll_t pindown_poll(struct file *file, poll_table *table)
{
	struct pindown_monitor *monitor = own_monitor(file);

	if (!monitor)
		return EPOLLERR;
	poll_wait(file, &monitor->readers, table);
	return pindown_has_events(monitor) ? EPOLLIN | EPOLLRDNORM : 0;
}

static int pindown_fasync(int fd, struct file *file, int on)
{
	struct pindown_monitor *monitor = file->private_data;

	if (on && !own_monitor(file))
		return -EPERM;
	return fasync_helper(fd, file, on, &monitor->fasync);
}

static int report_info(struct pindown_monitor *monitor, void __user *to,
		       size_t size)
{
	struct pindown_device_info info = {
		.version = PINDOWN_DEVICE_VERSION,
		.features = PINDOWN_FEATURE_MAPPED_COUNTER |
			    PINDOWN_FEATURE_PLACED_COUNTER,
	};

	pindown_quota_report(monitor->quota, &info);
	if (clear_user(to, size) ||
	    copy_to_user(to, &info, min(size, sizeof(info))))
		return -EFAULT;
	return 0;
}

/* Version 1's sizes are the least there are. Fields beyond ours must be 0. */
static int read_request(void *request, size_t known, void __user *from,
			size_t size)
{
	return size < known ? -EINVAL
			    : copy_struct_from_user(request, known, from, size);
}

#define WITHOUT_SIZE(command) ((command) & ~IOCSIZE_MASK)

static long pindown_ioctl(struct file *file, unsigned int command,
			  unsigned long argument)
{
	struct pindown_monitor *monitor = own_monitor(file);
	void __user *user = (void __user *)argument;
	size_t size = _IOC_SIZE(command);
	struct pindown_device_counter counter;
	struct pindown_device_unwatch unwatch;
	struct pindown_device_watch watch;

	if (!monitor)
		return -EPERM;
	switch (WITHOUT_SIZE(command)) {
	case WITHOUT_SIZE(PINDOWN_IOCTL_INFO):
		return report_info(monitor, user, size);
	case WITHOUT_SIZE(PINDOWN_IOCTL_WATCH):
		return read_request(&watch, sizeof(watch), user, size)
			       ?: pindown_watch(monitor, &watch);
	case WITHOUT_SIZE(PINDOWN_IOCTL_UNWATCH):
		return read_request(&unwatch, sizeof(unwatch), user, size)
			       ?: pindown_unwatch(monitor, unwatch.cookie);
	case WITHOUT_SIZE(PINDOWN_IOCTL_PLACE_COUNTER):
		return read_request(&counter, sizeof(counter), user, size)
			       ?: pindown_place_counter(monitor,
							counter.address);
	default:
		return -ENOTTY;
	}
}

static vm_fault_t counter_fault(struct vm_fault *fault)
{
	struct pindown_monitor *monitor = fault->vma->vm_file->private_data;
	bool own = fault->vma->vm_mm == monitor->mm;

	fault->page = own ? virt_to_page(monitor->mapped_count) : blank_page;
	get_page(fault->page);
	return 0;
}

static const struct vm_operations_struct counter_ops = {
	.fault = counter_fault,
};

static int pindown_mmap(struct file *file, struct vm_area_struct *vma)
{
	/* VM_WIPEONFORK leaves a child no page, so that it comes to the fault.
	 */
	const vm_flags_t added = VM_DONTEXPAND | VM_DONTDUMP | VM_WIPEONFORK;
	const vm_flags_t removed = VM_MAYWRITE | VM_MAYEXEC;

	if (!own_monitor(file) || (vma->vm_flags & (VM_WRITE | VM_EXEC)))
		return -EPERM;
	if (vma->vm_pgoff || vma_pages(vma) != 1)
		return -EINVAL;
#ifdef HAVE_VM_FLAGS_SET
	vm_flags_set(vma, added);
	vm_flags_clear(vma, removed);
#else
	vma->vm_flags = (vma->vm_flags | added) & ~removed;
#endif
	vma->vm_ops = &counter_ops;
	return 0;
}

static const struct file_operations pindown_fops = {
	.owner = THIS_MODULE,
	.open = pindown_open,
	.release = pindown_release,
	.read = pindown_read,
	.poll = pindown_poll,
	.fasync = pindown_fasync,
	.unlocked_ioctl = pindown_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
	.mmap = pindown_mmap,
};

static struct miscdevice pindown_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "pindown",
	.fops = &pindown_fops,
	.mode = 0666,
};

static int __init pindown_init(void)
{
	int error;

	blank_page = alloc_page(GFP_KERNEL | __GFP_ZERO);
	if (!blank_page)
		return -ENOMEM;
	error = misc_register(&pindown_device);
	if (error)
		__free_page(blank_page);
	return error;
}

static void __exit pindown_exit(void)
{
	misc_deregister(&pindown_device);
	__free_page(blank_page);
}

module_init(pindown_init);
module_exit(pindown_exit);
MODULE_DESCRIPTION("Notifications of page changes for registration caches");
MODULE_LICENSE("Dual BSD/GPL");
