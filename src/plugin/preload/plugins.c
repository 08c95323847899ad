#include "plugin/preload/plugins.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin/entries.h"
#include "plugin/fork_safety.h"
#include "plugin/preload/bare_record.h"

struct plugin {
  const char* file;
  const char* stack;
  bool tried;
  void* library;
};
struct plugin ucx_plugin = {.file = "libuct_pindown.so", .stack = "UCX"};
struct plugin fabric_plugin = {.file = "libpindown-fabric.so", .stack = "libfabric"};
struct plugin ompi_plugin = {.file = "libpindown-job.so", .stack = "Open MPI"}; /* which loads the rest */
struct plugin job_library = {.file = "libpindown-job.so"};

static char own_folder[PATH_MAX];
/* The first that was left as it is, and why. */
static const char* stock_stack;
static char failure[256];
static pid_t has_bare_record; /* a forked child has none of its own */

bool is_disabled(void) {
  static _Atomic int answer = -1;
  if (answer < 0) answer = is_switched_on("PINDOWN_DISABLE");
  return answer != 0;
}

/* Another library's constructor may ask before ours has run. */
const char* plugin_folder(void) {
  Dl_info self;
  if (own_folder[0] == 0 && dladdr(own_folder, &self) != 0 && realpath(self.dli_fname, own_folder) != NULL)
    *strrchr(own_folder, '/') = '\0';
  return own_folder;
}

static void write_bare(bool finished) {
  has_bare_record = getpid();
  write_bare_record(is_disabled()         ? "opted-out"
                    : stock_stack != NULL ? "none"
                                          : "unused",
                    stock_stack, failure, finished);
}

static void note_failure(const struct plugin* plugin, const char* error, bool was_built) {
  static bool warned;
  if (plugin->stack == NULL) return;
  char cause[sizeof(failure) - 32];
  snprintf(cause, sizeof(cause), "%s", error);
  made_plain(cause);
  if (was_built && !__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
    dprintf(STDERR_FILENO, "pindown: going on without %s\n", cause);
  if (__atomic_exchange_n(&stock_stack, plugin->stack, __ATOMIC_RELAXED) == NULL)
    snprintf(failure, sizeof(failure), "pindown cannot load %s", cause);
  __typeof__(pindown_job_note_stock)* note = OURS(job_library, pindown_job_note_stock);
  if (note != NULL) {
    note(plugin->stack, failure);
    return;
  }
  write_bare(is_switched_on("PINDOWN_REQUIRE"));
  if (!is_switched_on("PINDOWN_REQUIRE")) return;
  dprintf(STDERR_FILENO, "pindown: " PINDOWN_NOT_AS_REQUIRED "%s\n", failure);
  _exit(PINDOWN_CANNOT_LAUNCH);
}

bool is_loaded(const struct plugin* plugin) {
  return __atomic_load_n(&plugin->library, __ATOMIC_RELAXED) != NULL;
}

/* Threads that come at once both load it, since a lock around dlopen could deadlock. */
void* in_plugin(struct plugin* plugin, const char* name) {
  if (is_disabled() && plugin->stack != NULL && has_bare_record == 0) write_bare(false);
  if (is_disabled()) return NULL;
  if (!__atomic_load_n(&plugin->tried, __ATOMIC_ACQUIRE)) {
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof(path), "%s/%s", plugin_folder(), plugin->file);
    void* library = dlopen(path, RTLD_NOW);
    const char* error = library == NULL ? dlerror() : NULL;
    __atomic_store_n(&plugin->library, library, __ATOMIC_RELAXED);
    if (!__atomic_exchange_n(&plugin->tried, true, __ATOMIC_RELEASE) && error != NULL)
      note_failure(plugin, error, access(path, F_OK) == 0);
  }
  void* library = __atomic_load_n(&plugin->library, __ATOMIC_RELAXED);
  return library != NULL ? dlsym(library, name) : NULL;
}

__attribute__((constructor)) static void await_caches(void) {
  plugin_folder(); /* before the program can change its working folder */
  if (dlsym(RTLD_DEFAULT, "pindown_version") == NULL) {
    dlerror(); /* the program's first dlerror should find nothing */
    return;
  }
  (void)OURS(job_library, pindown_job_join); /* once loaded, it hears of each cache */
}

__attribute__((destructor)) static void finish(void) {
  if (getenv("PINDOWN_STATS") == NULL) return;
  char own_pid[16];
  snprintf(own_pid, sizeof(own_pid), "%d", getpid());
  const char* pid = getenv("PINDOWN_STATS_PID");
  const bool launched = pid != NULL && strcmp(pid, own_pid) == 0;
  const bool has_library = dlopen("libpindown.so.0", RTLD_LAZY | RTLD_NOLOAD) != NULL;
  __typeof__(pindown_job_exit)* write_whole =
      launched || has_library ? OURS(job_library, pindown_job_exit) : NULL;
  if (write_whole != NULL) {
    write_whole(launched);
  } else if (has_bare_record == getpid() || (launched && has_bare_record == 0)) {
    write_bare(true);
  }
}
