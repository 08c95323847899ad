/* A cache's monitor, limits and flags. Include it through <pindown/pindown.h>. */
#ifndef PINDOWN_OPTIONS_H
#define PINDOWN_OPTIONS_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How the cache learns of changes. docs/freshness.md says what each can miss. */
typedef enum pindown_monitor_kind {
  PINDOWN_MONITOR_DEFAULT = 0, /* the setting PINDOWN_MONITOR, else auto */
  PINDOWN_MONITOR_AUTO,
  PINDOWN_MONITOR_MODULE,
  PINDOWN_MONITOR_HYBRID,
  PINDOWN_MONITOR_STRICT,
  PINDOWN_MONITOR_UFFD,
  PINDOWN_MONITOR_HOOKS,
  PINDOWN_MONITOR_NONE
} pindown_monitor_kind;

/* For max_bytes and max_regions. 0 takes the setting from the environment, else auto. A cache keeps
 * 4,000,000 regions at most, and evicts to stay within that. A limit that is set is one cache's own. The
 * automatic limit on bytes is the process's, and the caches that use it share it. */
#define PINDOWN_UNLIMITED UINT64_MAX
#define PINDOWN_AUTO (UINT64_MAX - 1)

/* The bits of pindown_options.flags. */
enum {
  /* Keep every shared and file mapping, System V segments too, with no watch on their files. You promise
   * that nobody truncates them or punches holes in them, and that you change them only through libc. */
  PINDOWN_KEEP_SHARED = 1 << 0,
  /* Merge regions whose rights differ, so that pages may gain rights that nobody asked for. */
  PINDOWN_MERGE_RIGHTS = 1 << 1,
  /* When held regions fill the budget, register all the same. Such a region serves hits while it is held.
   * It is unpinned at its last release, unless it fits in the further eighth of the budget that idle regions
   * then get. An automatic budget always does this. */
  PINDOWN_SOFT_BUDGET = 1 << 2,
  /* Unpin ended regions at once, from a thread of the cache's own. Set it only if that thread may call
   * `unpin`. In `flags_off`, it also keeps the cache from the library's own thread. */
  PINDOWN_PROGRESS_THREAD = 1 << 3,
  /* Where the process has doubt and cannot use a userfaultfd, watch by the hooks alone. A hit can then be
   * stale. It is for guarding a cache that would otherwise have less protection still. */
  PINDOWN_TRUST_HOOKS = 1 << 4
};

/* A limit is a number, PINDOWN_AUTO or PINDOWN_UNLIMITED. A field that is 0 comes from the environment. */
typedef struct pindown_options {
  size_t struct_size;
  uint32_t monitor; /* a pindown_monitor_kind */
  uint32_t flags;
  uint64_t max_bytes;
  uint64_t max_regions;
  uint64_t local_ranks; /* the processes that share this node's automatic budget; 0 means 1 */
  /* For the regions of GPU memory and dmabufs, which max_bytes does not count. One that does not fit beside
   * those that are held is not kept. PINDOWN_AUTO is half the node's own memory, over local_ranks. */
  uint64_t max_device_bytes;
  uint64_t flags_off; /* flags that stay off, whatever the environment says */
} pindown_options;

/* Sets one option from text. `name` is the environment variable for a field or flag of `*options`, such as
 * "PINDOWN_MAX_BYTES". `value` is written as pindown(7) describes, such as "512M". A blank value changes
 * nothing. For a flag, "no" sets its bit in `flags_off`. [sized]
 * -EINVAL: `options`, `name` or `value` is NULL. No option has that name, or the value is bad. [bad size]
 * -E2BIG: [newer struct]
 * Threads: [own struct] Fork: [same] */
int pindown_options_set(pindown_options* options, const char* name, const char* value);

/* Works out the options that a cache would use. It reads the environment as pindown_cache_create does, and
 * replaces each field of `*options` that is zero or automatic with its value. An automatic monitor stays
 * PINDOWN_MONITOR_AUTO, and no backend's limits are taken into account. [sized]
 *
 * The result is meant for display. A cache that is created from it takes the numbers as limits that you set,
 * and not as automatic ones.
 * -EINVAL: `options` is NULL. [bad options]
 * -E2BIG: [newer struct]
 * Threads: [own struct] Fork: [same] */
int pindown_options_resolve(pindown_options* options);

/* Gives the name of a kind of monitor. `kind` is a pindown_monitor_kind, such as pindown_monitor_get_kind and
 * the statistics give. The name is the value of the environment variable PINDOWN_MONITOR that selects it.
 * Returns a constant text, which is "unknown" for PINDOWN_MONITOR_DEFAULT and for a number that is no kind.
 * Threads: [safe] Fork: [same] */
const char* pindown_monitor_name(unsigned kind);

#ifdef __cplusplus
}
#endif
#endif
