/* The library that `pindown run` preloads. It links only libc: anything more would load before the
 * program's own choice of UCX, verbs or libstdc++, and take its place. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/entries.h"

static const signed char ucs_err_unsupported = -22;

static char folder[PATH_MAX];
static void* ucx_plugin;

static void* load(const char* name) {
  char path[PATH_MAX + NAME_MAX];
  snprintf(path, sizeof(path), "%s/%s", folder, name);
  void* library = dlopen(path, RTLD_NOW);
  if (library == NULL) fprintf(stderr, "pindown: going on without %s\n", dlerror());
  return library;
}

static void load_ucx_plugin(void) { ucx_plugin = load("libuct_pindown.so"); }

static void* in_ucx_plugin(const char* name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_ucx_plugin);
  return ucx_plugin != NULL ? dlsym(ucx_plugin, name) : NULL;
}

/* The function that the caller would have reached without us. After dlopen(RTLD_LOCAL) only the caller's
 * own dependencies have it. */
static void* real_function(const char* name, const void* caller) {
  void* function = dlsym(RTLD_NEXT, name);
  Dl_info object;
  if (function != NULL || dladdr(caller, &object) == 0) return function;
  void* library = dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library != NULL ? dlsym(library, name) : NULL;
}

PINDOWN_EXPORT signed char ucp_init_version(unsigned major, unsigned minor, const void* params,
                                            const void* config, void* context) {
  ucp_init_version_fn* real = real_function(__func__, __builtin_return_address(0));
  if (real == NULL) return ucs_err_unsupported;
  __typeof__(pindown_ucx_init)* ours = in_ucx_plugin("pindown_ucx_init");
  if (ours == NULL) return real(major, minor, params, config, context);
  return ours(real, major, minor, params, config, context);
}

PINDOWN_EXPORT signed char uct_query_components(void* components, unsigned* count) {
  uct_query_components_fn* real = real_function(__func__, __builtin_return_address(0));
  if (real == NULL) return ucs_err_unsupported;
  __typeof__(pindown_ucx_query_components)* ours = in_ucx_plugin("pindown_ucx_query_components");
  if (ours == NULL) return real(components, count);
  return ours(real, components, count);
}

PINDOWN_EXPORT int ibv_fork_init(void) {
  __typeof__(pindown_ucx_declines_fork_init)* declines =
      ucx_plugin != NULL ? in_ucx_plugin("pindown_ucx_declines_fork_init") : NULL;
  if (declines != NULL && declines()) return 0;
  int (*real)(void) = real_function(__func__, __builtin_return_address(0));
  return real != NULL ? real() : ENOSYS;
}

/* When an endpoint fails, UCP 1.16 to 1.21 call this even if their cache is off, and would crash. Their
 * callback only queues the request's end, which comes after they have deregistered its memory. */
PINDOWN_EXPORT void ucs_rcache_region_invalidate(void* cache, void* region, void (*done)(void*),
                                                 void* request) {
  if (cache == NULL) {
    done(request);
    return;
  }
  __typeof__(ucs_rcache_region_invalidate)* real = real_function(__func__, __builtin_return_address(0));
  if (real != NULL) real(cache, region, done, request);
}

/* AddressSanitizer would refuse to start behind a preloaded library. This one hides nothing from it. */
PINDOWN_EXPORT const char* __asan_default_options(void) { return "verify_asan_link_order=0"; }

static bool library_is_loaded(void) { return dlopen("libpindown.so.0", RTLD_LAZY | RTLD_NOLOAD) != NULL; }

static void* in_job_library(const char* name) {
  void* library = load("libpindown-job.so");
  return library != NULL ? dlsym(library, name) : NULL;
}

__attribute__((constructor)) static void start(void) {
  Dl_info self;
  if (dladdr(folder, &self) == 0 || realpath(self.dli_fname, folder) == NULL) return;
  *strrchr(folder, '/') = '\0';
  if (dlsym(RTLD_DEFAULT, "pindown_version") == NULL) {
    dlerror(); /* the program's first dlerror should find nothing */
    return;
  }
  __typeof__(pindown_job_join)* join = in_job_library("pindown_job_join");
  if (join != NULL) join();
}

__attribute__((destructor)) static void finish(void) {
  const char* pid = getenv("PINDOWN_STATS_PID");
  const bool launched = pid != NULL && strtol(pid, NULL, 10) == getpid();
  if (getenv("PINDOWN_STATS") == NULL || !(launched || library_is_loaded())) return;
  __typeof__(pindown_job_write_stats)* write_stats = in_job_library("pindown_job_write_stats");
  if (write_stats != NULL) write_stats(launched);
}
