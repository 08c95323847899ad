/* What the library offers the plugins and their statistics, beyond its public calls. The program may bring a
 * libpindown of another release, so a change here needs a new number in the functions' names. */
#ifndef PINDOWN_RCACHE_OBSERVER_H
#define PINDOWN_RCACHE_OBSERVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The callbacks run under no lock of the library's. */
struct pindown_observer {
  void (*cache_began)(void* cache);
  void (*cache_ended)(void* cache);
  /* These two come on the thread that has called the backend. A pin that has failed has no bytes, and `cause`
   * is a pindown_end_cause. */
  void (*pinned)(uintptr_t address, size_t bytes, uint64_t nanoseconds);
  void (*unpinned)(uintptr_t address, unsigned cause, uint64_t nanoseconds);
};

/* For good. The figures below count hits only from then. */
void pindown_private_observe_1(const struct pindown_observer* observer);

/* Has the library's thread do the work twice a second. A null ends that, and waits for it. */
void pindown_private_chore_1(void* owner, void (*work)(void* owner));
/* That thread does not exist from a call with true until one with false. */
void pindown_private_pause_chores_1(bool is_paused);

/* As pindown_monitor_watch_shared. After a failure, `*reason` is a constant text that names no address. */
struct pindown_monitor;
int pindown_private_watch_1(struct pindown_monitor* monitor, const void* addr, size_t length, uint64_t cookie,
                            const char** reason);

enum { PINDOWN_MOST_SOURCES = 24 };

struct pindown_figures {
  uint64_t bytes_hit; /* each hit counts for as much as the request that made its region */
  uint64_t stale_requests;
  /* Whose code made the changes to cached memory that a stock stack would have missed. */
  struct {
    const char* name;
    uint64_t changes;
  } sources[PINDOWN_MOST_SOURCES];

  const char* why_not_recycling; /* null if it runs, or has not been asked to */
  uint64_t recycled_bytes;
  uint64_t recycled_registered;  /* blocks */
  uint64_t recycled_nanoseconds; /* what new pages would have cost in their place */
};

void pindown_private_figures_1(struct pindown_figures* figures);

#ifdef __cplusplus
}
#endif
#endif
