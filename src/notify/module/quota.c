// SPDX-License-Identifier: GPL-2.0 OR BSD-3-Clause
/* Counts watches by user, so that opening more monitors gains nothing. */
#include <linux/cred.h>
#include <linux/moduleparam.h>
#include <linux/slab.h>

#include "internal.h"

static unsigned long max_watches = 1UL << 22;
module_param(max_watches, ulong, 0644);
MODULE_PARM_DESC(max_watches, "Most watches that one user may have");

struct pindown_quota {
	struct list_head link;
	kuid_t user;
	unsigned long monitors;
	atomic_long_t watches;
};

static DEFINE_MUTEX(quotas_mutex);
static LIST_HEAD(quotas);

/* The calling user's, or NULL if there is no memory. */
struct pindown_quota *pindown_quota_get(void)
{
	struct pindown_quota *quota;

	mutex_lock(&quotas_mutex);
	list_for_each_entry(quota, &quotas, link) {
		if (uid_eq(quota->user, current_uid()))
			goto found;
	}
	quota = kzalloc(sizeof(*quota), GFP_KERNEL_ACCOUNT);
	if (!quota)
		goto unlock;
	quota->user = current_uid();
	list_add(&quota->link, &quotas);
found:
	quota->monitors++;
unlock:
	mutex_unlock(&quotas_mutex);
	return quota;
}

void pindown_quota_put(struct pindown_quota *quota)
{
	mutex_lock(&quotas_mutex);
	if (--quota->monitors == 0) {
		WARN_ON(atomic_long_read(&quota->watches));
		list_del(&quota->link);
		kfree(quota);
	}
	mutex_unlock(&quotas_mutex);
}

bool pindown_quota_charge(struct pindown_quota *quota)
{
	if (atomic_long_inc_return(&quota->watches) <= READ_ONCE(max_watches))
		return true;
	pindown_quota_uncharge(quota);
	return false;
}

void pindown_quota_uncharge(struct pindown_quota *quota)
{
	atomic_long_dec(&quota->watches);
}

void pindown_quota_report(struct pindown_quota *quota,
			  struct pindown_device_info *info)
{
	info->watches = atomic_long_read(&quota->watches);
	info->max_watches = READ_ONCE(max_watches);
}
