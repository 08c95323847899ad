/* Preloaded, it has UCX or Open MPI patch libc before or after pindown does. RIVAL_ORDER lists the steps,
 * with "ucx", "ompi" and "pindown". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pindown/monitor.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void* need(void* pointer) {
  if (pointer == NULL) abort();
  return pointer;
}

static void start_pindown(void) {
  static uint64_t counter;
  pindown_monitor* monitor = NULL;
  pindown_monitor_create(&counter, NULL, &monitor);
  need(monitor);
}

static void start_open_mpi_patcher(void) {
  void* opal = need(dlopen("libopen-pal.so", RTLD_NOW | RTLD_GLOBAL));
  int (*initialise)(int*, char***) = need(dlsym(opal, "opal_init_util"));
  int (*initialise_hooks)(void) = need(dlsym(opal, "opal_mem_hooks_init"));
  int (*open_framework)(void*, int) = need(dlsym(opal, "mca_base_framework_open"));
  if (initialise(NULL, NULL) != 0 || initialise_hooks() != 0 ||
      open_framework(dlsym(opal, "opal_memory_base_framework"), 0) != 0)
    abort();
}

__attribute__((constructor)) static void start(void) {
  char* order = need(strdup(need(getenv("RIVAL_ORDER"))));
  for (char *rest = order, *step = NULL; (step = strsep(&rest, ",")) != NULL;) {
    uint64_t before = 0;
    memcpy(&before, (void*)munmap, sizeof(before));
    if (strcmp(step, "pindown") == 0) start_pindown();
    if (strcmp(step, "ucx") == 0) need(dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL));
    if (strcmp(step, "ompi") == 0) start_open_mpi_patcher();
    /* A rival may leave no site of ours in munmap, but it must have patched it. */
    if (strcmp(step, "pindown") != 0 && memcmp(&before, (void*)munmap, sizeof(before)) == 0) abort();
  }
  free(order);
}
