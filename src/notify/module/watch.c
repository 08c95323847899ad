// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/*
 * Watches, and the way from the kernel's notifications to events. Each watch
 * is a node in the interval tree that the kernel keeps for the address space.
 */
#include <linux/mm.h>
#include <linux/mmu_notifier.h>
#include <linux/poll.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "internal.h"

struct pindown_watch {
	struct mmu_interval_notifier notifier;
	struct pindown_monitor *monitor;
	struct rb_node by_cookie;
	u64 cookie;
	u64 event_flags;

	/* Under the monitor's lock. The range is empty unless it is queued. */
	struct list_head queued;
	unsigned long changed_start;
	unsigned long changed_end;
};

static bool may_replace_pages(const struct mmu_notifier_range *range)
{
	return range->event != MMU_NOTIFY_PROTECTION_VMA &&
	       range->event != MMU_NOTIFY_PROTECTION_PAGE &&
	       range->event != MMU_NOTIFY_SOFT_DIRTY;
}

/* Runs before the pages go. It may be called where it cannot sleep. */
static bool invalidate(struct mmu_interval_notifier *notifier,
		       const struct mmu_notifier_range *range,
		       unsigned long sequence)
{
	struct pindown_watch *watch =
		container_of(notifier, struct pindown_watch, notifier);
	struct pindown_monitor *monitor = watch->monitor;
	unsigned long start = max(range->start, notifier->interval_tree.start);
	unsigned long end = min(range->end, notifier->interval_tree.last + 1);
	bool on_counter = watch->event_flags & PINDOWN_EVENT_COUNTER_LOST;

	/* A pinned page stays put through the other kinds of notification. */
	if (on_counter ? range->event != MMU_NOTIFY_UNMAP
		       : !may_replace_pages(range))
		return true;

	spin_lock(&monitor->lock);
	if (list_empty(&watch->queued)) {
		list_add_tail(&watch->queued, &monitor->queue);
	} else {
		start = min(start, watch->changed_start);
		end = max(end, watch->changed_end);
	}
	watch->changed_start = start;
	watch->changed_end = end;
	if (on_counter)
		monitor->placed_count = NULL;
	/* Whoever sees these move takes the lock to read, and finds the event.
	 */
	atomic64_inc(monitor->mapped_count);
	if (monitor->placed_count)
		atomic64_inc(monitor->placed_count);
	spin_unlock(&monitor->lock);

	/* Pairs with the reader's load: the counts move before any page does.
	 */
	smp_mb();
	wake_up_interruptible_poll(&monitor->readers, EPOLLIN | EPOLLRDNORM);
	kill_fasync(&monitor->fasync, SIGIO, POLL_IN);
	return true;
}

static const struct mmu_interval_notifier_ops notifier_ops = {
	.invalidate = invalidate,
};

/* A driver can change what its mapping stands for with no notification. */
static bool is_ordinary_memory(struct vm_area_struct *vma)
{
	if (!(vma->vm_flags & (VM_READ | VM_WRITE)) ||
	    (vma->vm_flags & (VM_IO | VM_PFNMAP | VM_MIXEDMAP)))
		return false;
	return vma_is_anonymous(vma) ||
	       (vma->vm_file && S_ISREG(file_inode(vma->vm_file)->i_mode));
}

static int check_mappings(struct mm_struct *mm, unsigned long start,
			  unsigned long end)
{
	struct vm_area_struct *vma;
	int error = 0;

	if (mmap_read_lock_killable(mm))
		return -EINTR;
	while (!error && start < end) {
		vma = find_vma(mm, start);
		if (!vma || vma->vm_start > start)
			error = -EFAULT;
		else if (!is_ordinary_memory(vma))
			error = -EOPNOTSUPP;
		else
			start = vma->vm_end;
	}
	mmap_read_unlock(mm);
	return error;
}

static void destroy_watch(struct pindown_watch *watch)
{
	struct pindown_monitor *monitor = watch->monitor;

	mmu_interval_notifier_remove(&watch->notifier);
	spin_lock(&monitor->lock);
	list_del(&watch->queued);
	spin_unlock(&monitor->lock);
	pindown_quota_uncharge(monitor->quota);
	kfree(watch);
}

/* The caller holds the mutex, so no event is read before this succeeds. */
static struct pindown_watch *create_watch(struct pindown_monitor *monitor,
					  u64 address, u64 length, u64 flags)
{
	u64 start = round_down(address, (u64)PAGE_SIZE);
	struct pindown_watch *watch;
	int error = -ENOMEM;
	u64 end;

	if (!length || check_add_overflow(address, length, &end) ||
	    end > ULONG_MAX - PAGE_SIZE)
		return ERR_PTR(-EINVAL);
	end = PAGE_ALIGN(end);
	if (!pindown_quota_charge(monitor->quota))
		return ERR_PTR(-ENOSPC);

	watch = kzalloc(sizeof(*watch), GFP_KERNEL_ACCOUNT);
	if (watch) {
		watch->monitor = monitor;
		watch->event_flags = flags;
		INIT_LIST_HEAD(&watch->queued);
		error = mmu_interval_notifier_insert(
			&watch->notifier, monitor->mm, start, end - start,
			&notifier_ops);
	}
	if (error) {
		kfree(watch);
		pindown_quota_uncharge(monitor->quota);
		/* A signal interrupts the first notifier's registration. */
		return ERR_PTR(error == -EINTR ? -ERESTARTSYS : error);
	}

	/*
	 * This waits for the end of each invalidation that began too early to
	 * tell us. So none is half done when the caller goes on to pin.
	 */
	mmu_interval_read_begin(&watch->notifier);
	error = check_mappings(monitor->mm, start, end);
	if (error) {
		destroy_watch(watch);
		return ERR_PTR(error);
	}
	return watch;
}

static struct pindown_watch *watch_of(const struct rb_node *node)
{
	return rb_entry(node, struct pindown_watch, by_cookie);
}

/* The link that leads to the cookie's watch, or the empty one where it goes. */
static struct rb_node **find_link(struct pindown_monitor *monitor, u64 cookie,
				  struct rb_node **parent)
{
	struct rb_node **link = &monitor->cookies.rb_node;

	for (*parent = NULL; *link && watch_of(*link)->cookie != cookie;) {
		*parent = *link;
		link = cookie < watch_of(*link)->cookie ? &(*link)->rb_left
							: &(*link)->rb_right;
	}
	return link;
}

int pindown_watch(struct pindown_monitor *monitor,
		  const struct pindown_device_watch *request)
{
	struct pindown_watch *watch = ERR_PTR(-EEXIST);
	struct rb_node **link, *parent;

	if (request->flags)
		return -EINVAL;
	mutex_lock(&monitor->mutex);
	link = find_link(monitor, request->cookie, &parent);
	if (!*link)
		watch = create_watch(monitor, request->address, request->length,
				     0);
	if (!IS_ERR(watch)) {
		watch->cookie = request->cookie;
		rb_link_node(&watch->by_cookie, parent, link);
		rb_insert_color(&watch->by_cookie, &monitor->cookies);
	}
	mutex_unlock(&monitor->mutex);
	return PTR_ERR_OR_ZERO(watch);
}

int pindown_unwatch(struct pindown_monitor *monitor, u64 cookie)
{
	struct rb_node *node, *parent;

	mutex_lock(&monitor->mutex);
	node = *find_link(monitor, cookie, &parent);
	if (node) {
		rb_erase(node, &monitor->cookies);
		destroy_watch(watch_of(node));
	}
	mutex_unlock(&monitor->mutex);
	return node ? 0 : -ENOENT;
}

static void remove_counter(struct pindown_monitor *monitor)
{
	spin_lock(&monitor->lock);
	monitor->placed_count = NULL;
	spin_unlock(&monitor->lock);
	if (monitor->placed_watch)
		destroy_watch(monitor->placed_watch);
	if (monitor->placed_page)
		unpin_user_pages_dirty_lock(&monitor->placed_page, 1, true);
	monitor->placed_watch = NULL;
	monitor->placed_page = NULL;
}

static bool is_anonymous(struct page *page)
{
#ifdef HAVE_FOLIOS
	return folio_test_anon(page_folio(page));
#else
	return PageAnon(page);
#endif
}

/*
 * A notifier writes the counter through the kernel's own mapping of the page.
 * The pin also makes fork copy the page at once, so it stays the parent's.
 */
static int add_counter(struct pindown_monitor *monitor, u64 address)
{
	struct pindown_watch *watch;
	struct page *page;

	watch = create_watch(monitor, address, sizeof(u64),
			     PINDOWN_EVENT_COUNTER_LOST);
	if (IS_ERR(watch))
		return PTR_ERR(watch);
	monitor->placed_watch = watch;
	if (pin_user_pages_fast(address & PAGE_MASK, 1,
				FOLL_WRITE | FOLL_LONGTERM, &page) != 1)
		return -EFAULT;
	monitor->placed_page = page;
	if (!is_anonymous(page) || PageHighMem(page))
		return -EOPNOTSUPP;

	spin_lock(&monitor->lock);
	if (list_empty(&watch->queued))
		monitor->placed_count =
			page_address(page) + offset_in_page(address);
	spin_unlock(&monitor->lock);
	return 0;
}

/* After an error there is no placed counter. */
int pindown_place_counter(struct pindown_monitor *monitor, u64 address)
{
	int error = IS_ALIGNED(address, sizeof(u64)) ? 0 : -EINVAL;

	mutex_lock(&monitor->mutex);
	remove_counter(monitor);
	if (address && !error)
		error = add_counter(monitor, address);
	if (error)
		remove_counter(monitor);
	mutex_unlock(&monitor->mutex);
	return error;
}

/* For the last close, when no call can be running. */
void pindown_unwatch_all(struct pindown_monitor *monitor)
{
	struct pindown_watch *watch, *next;

	remove_counter(monitor);
	rbtree_postorder_for_each_entry_safe(watch, next, &monitor->cookies,
					     by_cookie) {
		destroy_watch(watch);
		cond_resched();
	}
}

bool pindown_has_events(struct pindown_monitor *monitor)
{
	bool any;

	spin_lock(&monitor->lock);
	any = !list_empty(&monitor->queue);
	spin_unlock(&monitor->lock);
	return any;
}

/* Returns the first queued watch, which stays queued, or NULL. */
static struct pindown_watch *peek(struct pindown_monitor *monitor,
				  struct pindown_device_event *event)
{
	struct pindown_watch *watch;

	spin_lock(&monitor->lock);
	watch = list_first_entry_or_null(&monitor->queue, struct pindown_watch,
					 queued);
	if (watch) {
		event->cookie = watch->cookie;
		event->address = watch->changed_start;
		event->length = watch->changed_end - watch->changed_start;
		event->flags = watch->event_flags;
	}
	spin_unlock(&monitor->lock);
	return watch;
}

/* False if a further change has widened the event since it was peeked at. */
static bool dequeue(struct pindown_watch *watch,
		    const struct pindown_device_event *event)
{
	bool whole;

	spin_lock(&watch->monitor->lock);
	whole = watch->changed_end - watch->changed_start == event->length;
	if (whole)
		list_del_init(&watch->queued);
	spin_unlock(&watch->monitor->lock);
	return whole;
}

/* An event leaves the queue only once it is copied, so a bad buffer loses none.
 */
ssize_t pindown_take_events(struct pindown_monitor *monitor,
			    struct pindown_device_event __user *events,
			    size_t most)
{
	struct pindown_device_event event;
	struct pindown_watch *watch;
	size_t taken = 0;
	int error = 0;

	if (mutex_lock_killable(&monitor->mutex))
		return -EINTR;
	while (!error && taken < most) {
		watch = peek(monitor, &event);
		if (!watch)
			break;
		if (copy_to_user(events + taken, &event, sizeof(event)))
			error = -EFAULT;
		else if (dequeue(watch, &event))
			taken++;
		cond_resched();
	}
	mutex_unlock(&monitor->mutex);
	return taken ? taken : error;
}
