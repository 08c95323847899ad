#include "plugin/preload/entries.h"

#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "plugin/entries.h"
#include "plugin/fork_safety.h"
#include "plugin/preload.h"
#include "plugin/preload/attach.h"
#include "plugin/preload/launch.h"
#include "plugin/preload/plugins.h"

__attribute__((tls_model("initial-exec"))) __thread uint64_t pindown_thread_room[5] = {UINT64_MAX};

#define CALLER __builtin_return_address(0)

/* Ranks that only share memory have no cache, and gain as much. */
static void join_and_recycle(void) {
  __typeof__(pindown_job_join)* join = OURS(job_library, pindown_job_join);
  int (*start_recycling)(void) = in_plugin(&job_library, "pindown_recycle");
  if (start_recycling != NULL) start_recycling();
  if (join != NULL) join();
}

/* The plugin's function takes the real one, and then its arguments. */
static word through_ucx_plugin(const char* name, const struct call* call) {
  word (*ours)(const void*, word, word, word, word, word) = in_plugin(&ucx_plugin, name);
  const word* at = call->arguments;
  return ours != NULL ? ours(call->real, at[0], at[1], at[2], at[3], at[4]) : go_on(call);
}

static word start_ucp(struct call* call) {
  join_and_recycle();
  return through_ucx_plugin("pindown_ucx_init", call);
}

static word list_uct(struct call* call) { return through_ucx_plugin("pindown_ucx_query_components", call); }

static word create_ucx_cache(struct call* call) {
  return through_ucx_plugin("pindown_ucx_create_cache", call);
}

/* When an endpoint fails, UCP 1.16 to 1.21 call this even if their cache is off, and would crash. Their
 * callback only queues the request's end, which comes after they have deregistered its memory. */
static word invalidate_ucx_region(struct call* call) {
  enum { CACHE, DONE = 2, REQUEST };
  if (call->arguments[CACHE] != 0) return go_on(call);
  ((void (*)(word))call->arguments[DONE])(call->arguments[REQUEST]);
  return 0;
}

static word open_fabric(struct call* call) {
  join_and_recycle();
  __typeof__(pindown_fabric_opening)* ours = OURS(fabric_plugin, pindown_fabric_opening);
  if (ours != NULL) ours(call->real, (const void*)call->arguments[0]);
  return go_on(call);
}

static word open_fabric_service(struct call* call) {
  enum { NAME = 1, HANDLE = 5 };
  const word status = go_on(call);
  if ((int)status != 0 || strcasecmp((const char*)call->arguments[NAME], "mr_cache") != 0) return status;
  __typeof__(pindown_fabric_cache_opened)* ours = OURS(fabric_plugin, pindown_fabric_cache_opened);
  if (ours != NULL) ours(call->real, *(void**)call->arguments[HANDLE]);
  return status;
}

/* Open MPI learns of our component as it comes to its caches. A variable would replace the site's own path.
 */
static word start_framework(struct call* call) {
  static const void* added_to;
  const char* const* names = (const void*)call->arguments[0]; /* its project's, and its own */
  if (names == NULL || strcmp(names[1], "rcache") != 0) return go_on(call);
  int (*add_folder)(const char*) = pindown_function_beside(call->real, "mca_base_component_repository_add");
  if (add_folder != NULL && add_folder != added_to && OURS(ompi_plugin, pindown_job_join) != NULL) {
    added_to = add_folder;
    add_folder(plugin_folder());
    join_and_recycle();
  }
  return go_on(call);
}

static _Atomic bool skipped_fork_init;
bool pindown_skipped_fork_init(void) { return skipped_fork_init; }

/* Many libraries call this on kernels that make fork safe by themselves, and nothing could then be kept. */
static word make_fork_safe(struct call* call) {
  enum { UNNEEDED = 2 };
  int (*fork_status)(void) = dlsym(RTLD_DEFAULT, "ibv_is_fork_initialized");
  if (fork_status == NULL) fork_status = pindown_function_beside(call->real, "ibv_is_fork_initialized");
  if (!is_disabled() && !user_wants_fork_init() && fork_status != NULL && fork_status() == UNNEEDED) {
    skipped_fork_init = true;
    return 0;
  }
  pindown_stop_recycling(PINDOWN_FORK_INIT_STANDS);
  return go_on(call);
}

/* These are also exported by name, for a library whose table of symbols we may not change, or that does not
 * tell of its loading. The last is what each returns if there is no real function. */
enum { UCS_ERR_UNSUPPORTED = -22 };
/* clang-format off */
#define FOR_EACH_EXPORTED(apply)                                                             \
  apply(ucp_init_version, ucp_cleanup, start_ucp, UCS_ERR_UNSUPPORTED)                       \
  apply(uct_query_components, uct_component_query, list_uct, UCS_ERR_UNSUPPORTED)            \
  apply(ucs_rcache_create, ucs_pgtable_init, create_ucx_cache, UCS_ERR_UNSUPPORTED)          \
  apply(ucs_rcache_region_invalidate, ucs_pgtable_init, invalidate_ucx_region, 0)            \
  apply(fi_fabric, fi_version, open_fabric, -ENOSYS)                                         \
  apply(fi_open, fi_version, open_fabric_service, -ENOSYS)                                   \
  apply(mca_base_framework_open, mca_base_component_repository_add, start_framework, -1)     \
  apply(mca_base_framework_register, mca_base_component_repository_add, start_framework, -1) \
  apply(ibv_fork_init, ibv_get_device_name, make_fork_safe, ENOSYS)

#define LIST(name, companion, serve, failure) {#name, #companion, serve},
const struct entry entries[] = {
    FOR_EACH_EXPORTED(LIST)
    {"MPI_Comm_spawn", "PMPI_Comm_rank", spawn},
    {"PMPI_Comm_spawn", "PMPI_Comm_rank", spawn},
    {"MPI_Comm_spawn_multiple", "PMPI_Comm_rank", spawn_multiple},
    {"PMPI_Comm_spawn_multiple", "PMPI_Comm_rank", spawn_multiple},
    {NULL, NULL, NULL}};
/* clang-format on */

#define EXPORT(name, companion, serve, failure)                     \
  PINDOWN_EXPORT word name(PARAMETERS) {                            \
    struct call call = {real_function(#name, CALLER), {ARGUMENTS}}; \
    return call.real != NULL ? serve(&call) : (word)(failure);      \
  }
FOR_EACH_EXPORTED(EXPORT)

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
  if (takes == NULL || !takes(real, CALLER)) return status;
  *(const char**)value = "disabled";
  return 0;
}

/* AddressSanitizer would refuse to start behind a preloaded library. This one hides nothing from it. */
PINDOWN_EXPORT const char* __asan_default_options(void) { return "verify_asan_link_order=0"; }
