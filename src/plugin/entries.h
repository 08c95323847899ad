/* What the preloaded library calls in the libraries that it loads. All are of one build. */
#ifndef PINDOWN_PLUGIN_ENTRIES_H
#define PINDOWN_PLUGIN_ENTRIES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PINDOWN_EXPORT __attribute__((visibility("default")))

/* The exit status of a rank that pindown will not start, and what it says under PINDOWN_REQUIRE. */
enum { PINDOWN_CANNOT_LAUNCH = 125 };
#define PINDOWN_NOT_AS_REQUIRED "PINDOWN_REQUIRE is set, and this process cannot be protected: "

/* UCX's functions of these names. Its status is one byte wide. */
typedef signed char ucp_init_version_fn(unsigned major, unsigned minor, const void* params,
                                        const void* config, void* context);
typedef signed char uct_query_components_fn(void* components, unsigned* count);
typedef signed char ucs_rcache_create_fn(uintptr_t* params, const char* name, void* statistics, void** cache);

/* In libuct_pindown.so. Each does the work of the real function that it is given. */
PINDOWN_EXPORT signed char pindown_ucx_init(ucp_init_version_fn* real, unsigned major, unsigned minor,
                                            const void* params, const void* config, void* context);
PINDOWN_EXPORT signed char pindown_ucx_query_components(uct_query_components_fn* real, void* components,
                                                        unsigned* count);
PINDOWN_EXPORT signed char pindown_ucx_create_cache(ucs_rcache_create_fn* real, uintptr_t* params,
                                                    const char* name, void* statistics, void** cache);

/* In libpindown-fabric.so. `function` is any of that copy of libfabric's. */
/* Before fi_fabric. */
PINDOWN_EXPORT void pindown_fabric_opening(const void* function, const void* attributes);
/* After fi_open has given somebody the handle by which to import a monitor. */
PINDOWN_EXPORT void pindown_fabric_cache_opened(const void* function, void* handle);
/* A loadable verbs provider, whose code has this address, is asking which monitor its own cache should have.
 * Returns whether we cache beneath it from now on. */
PINDOWN_EXPORT bool pindown_fabric_takes_provider(const void* function, const void* code);

/* In libpindown-job.so. */
/* Makes this process one that `pindown top` shows, and that leaves a statistics file. */
PINDOWN_EXPORT void pindown_job_join(void);
/* Notes that the stack is left as it is. */
PINDOWN_EXPORT void pindown_job_note_stock(const char* stack, const char* why);
/* Writes that file for the last time, if the process has joined, has used a cache, or is the one that
 * `pindown run` started. */
PINDOWN_EXPORT void pindown_job_exit(bool was_launched);

#ifdef __cplusplus
}
#endif
#endif
