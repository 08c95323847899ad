/* Preloaded, it makes libibverbs answer as it does on a kernel that needs ibv_fork_init. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>

static enum ibv_fork_status status = IBV_FORK_DISABLED;

enum ibv_fork_status ibv_is_fork_initialized(void) { return status; }

/* This comes before pindown's, and goes on to it. */
int ibv_fork_init(void) {
  int (*next)(void) = dlsym(RTLD_NEXT, __func__);
  if (next == NULL) next = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), __func__);
  const int error = next();
  if (error == 0) status = IBV_FORK_ENABLED;
  return error;
}
