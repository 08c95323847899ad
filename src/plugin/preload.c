/* The library that `pindown run` preloads. It links only libc: anything more would load before the
 * program's own choice of UCX, verbs or libstdc++, and take its place. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/allocator.h"
#include "plugin/entries.h"
#include "plugin/fork_safety.h"

static const signed char ucs_err_unsupported = -22;

static char folder[PATH_MAX];
static bool disabled; /* every call then goes straight on */

/* A library of ours that is loaded when it is first needed. */
struct plugin {
  const char* file;
  bool tried;
  void* library;
};
static struct plugin ucx_plugin = {.file = "libuct_pindown.so"};
static struct plugin fabric_plugin = {.file = "libpindown-fabric.so"};
static struct plugin job_library = {.file = "libpindown-job.so"};

/* Threads that come at once both load it, since a lock around dlopen could deadlock. */
static void* in_plugin(struct plugin* plugin, const char* name) {
  if (disabled) return NULL;
  if (!__atomic_load_n(&plugin->tried, __ATOMIC_ACQUIRE)) {
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof(path), "%s/%s", folder, plugin->file);
    const bool built = access(path, F_OK) == 0;
    void* library = built ? dlopen(path, RTLD_NOW) : NULL;
    __atomic_store_n(&plugin->library, library, __ATOMIC_RELAXED);
    if (!__atomic_exchange_n(&plugin->tried, true, __ATOMIC_RELEASE) && built && library == NULL)
      fprintf(stderr, "pindown: going on without %s\n", dlerror());
  }
  void* library = __atomic_load_n(&plugin->library, __ATOMIC_RELAXED);
  return library != NULL ? dlsym(library, name) : NULL;
}

#define OURS(plugin, name) ((__typeof__(name)*)in_plugin(&(plugin), #name))
#define CALLER __builtin_return_address(0)

/* Null unless the loaded library has the function, or its dependencies do. Ours does not count, and nor does
 * one that was preloaded ahead of ours, since that goes on to ours. */
static void* function_in(const char* path, const char* name) {
  void* library = path[0] != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void* function = library != NULL ? dlsym(library, name) : NULL;
  if (library != NULL) dlclose(library);
  Dl_info found;
  Dl_info self;
  return function != NULL && function != dlsym(RTLD_DEFAULT, name) && dladdr(function, &found) != 0 &&
                 dladdr(folder, &self) != 0 && found.dli_fbase != self.dli_fbase
             ? function
             : NULL;
}

struct nth_object {
  size_t before;
  char path[PATH_MAX];
};
static int copy_path(struct dl_phdr_info* object, size_t size, void* wanted) {
  (void)size;
  struct nth_object* nth = wanted;
  return nth->before-- == 0 && snprintf(nth->path, sizeof(nth->path), "%s", object->dlpi_name) >= 0;
}

/* Before glibc 2.36, RTLD_NEXT gives a function's oldest version. Its library's handle gives the current. */
static void* next_function(const char* name) {
  void* any_version = dlsym(RTLD_NEXT, name);
  Dl_info object;
  if (any_version == NULL || dladdr(any_version, &object) == 0) return any_version;
  void* current = function_in(object.dli_fname, name);
  return current != NULL ? current : any_version;
}

/* The function that the caller would have reached without us. After dlopen(RTLD_LOCAL) only the caller's
 * own dependencies have it. A tail call hides the caller, and then any library that has it must do. */
static void* real_function(const char* name, const void* caller) {
  void* function = next_function(name);
  Dl_info object;
  if (function == NULL && dladdr(caller, &object) != 0) function = function_in(object.dli_fname, name);
  struct nth_object nth;
  for (size_t index = 0; function == NULL && (nth.before = index, dl_iterate_phdr(copy_path, &nth) != 0);
       ++index)
    function = function_in(nth.path, name);
  return function;
}

/* Ranks that only share memory have no cache, and gain as much. */
static void recycle(void) {
  int (*start_recycling)(void) = in_plugin(&job_library, "pindown_recycle");
  if (start_recycling != NULL) start_recycling();
}

PINDOWN_EXPORT signed char ucp_init_version(unsigned major, unsigned minor, const void* params,
                                            const void* config, void* context) {
  recycle();
  ucp_init_version_fn* real = real_function(__func__, CALLER);
  if (real == NULL) return ucs_err_unsupported;
  __typeof__(pindown_ucx_init)* ours = OURS(ucx_plugin, pindown_ucx_init);
  if (ours == NULL) return real(major, minor, params, config, context);
  return ours(real, major, minor, params, config, context);
}

PINDOWN_EXPORT signed char uct_query_components(void* components, unsigned* count) {
  uct_query_components_fn* real = real_function(__func__, CALLER);
  if (real == NULL) return ucs_err_unsupported;
  __typeof__(pindown_ucx_query_components)* ours = OURS(ucx_plugin, pindown_ucx_query_components);
  if (ours == NULL) return real(components, count);
  return ours(real, components, count);
}

PINDOWN_EXPORT int fi_fabric(void* attributes, void* fabric, void* context) {
  recycle();
  fi_fabric_fn* real = real_function(__func__, CALLER);
  if (real == NULL) return -ENOSYS;
  __typeof__(pindown_fabric_opening)* ours = OURS(fabric_plugin, pindown_fabric_opening);
  if (ours != NULL) ours(real, attributes);
  return real(attributes, fabric, context);
}

PINDOWN_EXPORT int fi_open(uint32_t version, const char* name, void* attributes, size_t length,
                           uint64_t flags, void** handle, void* context) {
  __typeof__(fi_open)* real = real_function(__func__, CALLER);
  const int status = real != NULL ? real(version, name, attributes, length, flags, handle, context) : -ENOSYS;
  if (status != 0 || strcasecmp(name, "mr_cache") != 0) return status;
  __typeof__(pindown_fabric_cache_opened)* ours = OURS(fabric_plugin, pindown_fabric_cache_opened);
  if (ours != NULL) ours(*handle);
  return status;
}

static bool is_in_loadable_verbs_provider(const void* code) {
  Dl_info object;
  return dladdr(code, &object) != 0 && fnmatch("*libverbs*-fi.so", object.dli_fname, 0) == 0;
}

/* Answering here, and not in the environment, turns off the cache of that one provider. */
PINDOWN_EXPORT int fi_param_get(void* provider, const char* name, void* value) {
  __typeof__(fi_param_get)* real = real_function(__func__, CALLER);
  const int status = real != NULL ? real(provider, name, value) : -ENOSYS;
  if (name == NULL || strcmp(name, "mr_cache_monitor") != 0 || !is_in_loadable_verbs_provider(CALLER))
    return status;
  __typeof__(pindown_fabric_takes_provider)* takes = OURS(fabric_plugin, pindown_fabric_takes_provider);
  if (takes == NULL || !takes(CALLER)) return status;
  *(const char**)value = "disabled";
  return 0;
}

/* Open MPI learns of our component as it comes to its caches. A variable would replace the site's own path.
 */
static int after_adding_component(const char* function, const void* caller, const char* const* framework,
                                  int flags) {
  static bool added;
  int (*real)(const void*, int) = real_function(function, caller);
  int (*add_folder)(const char*) = real_function("mca_base_component_repository_add", caller);
  if (real == NULL) return -1;
  /* A framework begins with its project's name and its own. */
  if (add_folder != NULL && framework != NULL && strcmp(framework[1], "rcache") == 0 && !added && !disabled) {
    added = true;
    add_folder(folder);
    recycle();
  }
  return real(framework, flags);
}

PINDOWN_EXPORT int mca_base_framework_open(void* framework, int flags) {
  return after_adding_component(__func__, CALLER, framework, flags);
}

PINDOWN_EXPORT int mca_base_framework_register(void* framework, int flags) {
  return after_adding_component(__func__, CALLER, framework, flags);
}

/* Many libraries call this on kernels that make fork safe by themselves, and nothing could then be kept. */
PINDOWN_EXPORT int ibv_fork_init(void) {
  enum { UNNEEDED = 2 };
  int (*fork_status)(void) = dlsym(RTLD_DEFAULT, "ibv_is_fork_initialized");
  if (fork_status == NULL) fork_status = real_function("ibv_is_fork_initialized", CALLER);
  if (!disabled && !user_wants_fork_init() && fork_status != NULL && fork_status() == UNNEEDED) return 0;
  pindown_stop_recycling(PINDOWN_FORK_INIT_STANDS);
  int (*real)(void) = real_function(__func__, CALLER);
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
  __typeof__(ucs_rcache_region_invalidate)* real = real_function(__func__, CALLER);
  if (real != NULL) real(cache, region, done, request);
}

/* AddressSanitizer would refuse to start behind a preloaded library. This one hides nothing from it. */
PINDOWN_EXPORT const char* __asan_default_options(void) { return "verify_asan_link_order=0"; }

static bool library_is_loaded(void) { return dlopen("libpindown.so.0", RTLD_LAZY | RTLD_NOLOAD) != NULL; }

/* Open MPI passes only its own variables to other nodes. So in its launcher, each of ours gets a copy under
 * such a name, which `pindown run --agent` takes back. */
static void forward_settings(void) {
  const char* agent = getenv("OMPI_MCA_orte_fork_agent");
  const char* program = program_invocation_short_name;
  if (agent == NULL || strstr(agent, " run --agent") == NULL ||
      (fnmatch("mpi[re][ux]*", program, 0) != 0 && fnmatch("[op]rterun*", program, 0) != 0 &&
       strcmp(program, "oshrun") != 0))
    return;
  for (size_t i = 0; environ[i] != NULL; ++i) {
    const char* equals = strchr(environ[i], '=');
    if (strncmp(environ[i], "PINDOWN_", strlen("PINDOWN_")) != 0 || equals == NULL) continue;
    char name[NAME_MAX];
    snprintf(name, sizeof(name), "OMPI_%.*s", (int)(equals - environ[i]), environ[i]);
    setenv(name, equals + 1, 1);
  }
}

__attribute__((constructor)) static void start(void) {
  forward_settings();
  disabled = is_switched_on("PINDOWN_DISABLE");
  Dl_info self;
  if (dladdr(folder, &self) == 0 || realpath(self.dli_fname, folder) == NULL) return;
  *strrchr(folder, '/') = '\0';
  if (dlsym(RTLD_DEFAULT, "pindown_version") == NULL) {
    dlerror(); /* the program's first dlerror should find nothing */
    return;
  }
  __typeof__(pindown_job_join)* join = OURS(job_library, pindown_job_join);
  if (join != NULL) join();
}

__attribute__((destructor)) static void finish(void) {
  const char* pid = getenv("PINDOWN_STATS_PID");
  const bool launched = pid != NULL && strtol(pid, NULL, 10) == getpid();
  if (getenv("PINDOWN_STATS") == NULL || !(launched || library_is_loaded())) return;
  __typeof__(pindown_job_write_stats)* write_stats = OURS(job_library, pindown_job_write_stats);
  if (write_stats != NULL) write_stats(launched);
}
