#include "plugin/preload/plugins.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "plugin/entries.h"
#include "plugin/fork_safety.h"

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

static char folder[PATH_MAX];
/* The first that was left as it is, and why. */
static const char* stock_stack;
static char failure[256];

bool is_disabled(void) {
  static _Atomic int answer = -1;
  if (answer < 0) answer = is_switched_on("PINDOWN_DISABLE");
  return answer != 0;
}

/* Another library's constructor may ask before ours has run. */
const char* plugin_folder(void) {
  Dl_info self;
  if (folder[0] == '\0' && dladdr(folder, &self) != 0 && realpath(self.dli_fname, folder) != NULL)
    *strrchr(folder, '/') = '\0';
  return folder;
}

static void note_failure(const struct plugin* plugin, const char* error, bool was_built) {
  static bool warned;
  if (plugin->stack == NULL) return;
  if (was_built && !__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
    dprintf(STDERR_FILENO, "pindown: going on without %s\n", error);
  if (__atomic_exchange_n(&stock_stack, plugin->stack, __ATOMIC_RELAXED) == NULL)
    snprintf(failure, sizeof(failure), "pindown cannot load %s", error);
  __typeof__(pindown_job_note_stock)* note = OURS(job_library, pindown_job_note_stock);
  if (note != NULL) note(plugin->stack, failure);
}

/* Threads that come at once both load it, since a lock around dlopen could deadlock. */
void* in_plugin(struct plugin* plugin, const char* name) {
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

__attribute__((constructor)) static void join_the_job(void) {
  plugin_folder(); /* before the program can change its working folder */
  if (dlsym(RTLD_DEFAULT, "pindown_version") == NULL) {
    dlerror(); /* the program's first dlerror should find nothing */
    return;
  }
  __typeof__(pindown_job_join)* join = OURS(job_library, pindown_job_join);
  if (join != NULL) join();
}

/* So that it needs no escape in JSON, or in a file's name. */
static char* made_plain(char* text, const char* banned) {
  for (char* at = text; *at != '\0'; ++at) {
    if (*at < ' ' || *at > '~' || strchr(banned, *at) != NULL) *at = '_';
  }
  return text;
}

/* For a process that cannot load the library which writes the whole report. */
static void write_bare_stats(const char* stats_folder) {
  char host[HOST_NAME_MAX + 1] = "";
  char program[NAME_MAX];
  char path[PATH_MAX];
  gethostname(host, sizeof(host) - 1);
  snprintf(program, sizeof(program), "%s", program_invocation_short_name);
  snprintf(path, sizeof(path), "%s/%s-%d.json", stats_folder, made_plain(host, "\"\\/"), getpid());
  mkdir(stats_folder, 0777);
  FILE* file = fopen(path, "we");
  if (file == NULL) return;
  fprintf(
      file,
      "{\"format\": \"pindown-stats\", \"version\": 2, \"host\": \"%s\", \"pid\": %d, \"program\": \"%s\",\n"
      " \"rank\": null, \"ranks\": null, \"local_ranks\": 1, \"monitor\": null, \"uncached_reason\": null,\n"
      " \"hits\": 0, \"misses\": 0, \"invalidations\": 0, \"evictions\": 0, \"merges\": 0, \"uncached\": 0,\n"
      " \"failures\": 0, \"pins\": 0, \"unpins\": 0, \"bytes_registered\": 0, \"regions\": 0, \"bytes\": 0,\n"
      " \"peak_bytes\": 0, \"max_bytes\": 0, \"max_regions\": 0, \"uncached_by_reason\": [], \"stacks\": [",
      host, getpid(), made_plain(program, "\"\\"));
  if (stock_stack != NULL)
    fprintf(file, "{\"name\": \"%s\", \"way\": \"stock\", \"why\": \"%s\"}", stock_stack,
            made_plain(failure, "\"\\"));
  fputs("]}\n", file);
  fclose(file);
}

__attribute__((destructor)) static void finish(void) {
  const char* stats_folder = getenv("PINDOWN_STATS");
  if (stats_folder == NULL || is_disabled()) return;
  char own_pid[16];
  snprintf(own_pid, sizeof(own_pid), "%d", getpid());
  const char* pid = getenv("PINDOWN_STATS_PID");
  const bool launched = pid != NULL && strcmp(pid, own_pid) == 0;
  if (!launched && stock_stack == NULL && dlopen("libpindown.so.0", RTLD_LAZY | RTLD_NOLOAD) == NULL) return;
  __typeof__(pindown_job_write_stats)* write_stats = OURS(job_library, pindown_job_write_stats);
  if (write_stats != NULL) write_stats(launched);
  if (write_stats == NULL && stats_folder[0] != '\0') write_bare_stats(stats_folder);
}
