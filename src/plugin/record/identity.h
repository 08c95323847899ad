/* Who a process is in its job, by what its scheduler and its launcher have put in its environment. The
 * preloaded library has this too, so it uses nothing that an old glibc lacks. */
#ifndef PINDOWN_PLUGIN_RECORD_IDENTITY_H
#define PINDOWN_PLUGIN_RECORD_IDENTITY_H

#ifdef __cplusplus
extern "C" {
#endif

enum { UNKNOWN_NUMBER = -1 };

struct place {
  long rank;
  long ranks;       /* of the whole job */
  long local_ranks; /* on this node */
};

/* A text that is unknown is empty. */
struct identity {
  struct place place;
  char job[64];     /* the scheduler's id */
  char launch[128]; /* the launcher's, which tells the runs within a job apart */
  char user[64];
  char host[128];
};

/* The list ends with a null. The user and the host are those of the caller. */
struct identity identity_in(char* const* environment);

/* Since the boot. An exec does not change it. */
long ticks_at_process_start(void);
/* These are in milliseconds since 1970. */
long long time_now(void);
long long time_of_process_start(void);

#ifdef __cplusplus
}
#endif
#endif
