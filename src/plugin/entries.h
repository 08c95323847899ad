/* What the preloaded library calls in the libraries that it loads. All are of one build. */
#ifndef PINDOWN_PLUGIN_ENTRIES_H
#define PINDOWN_PLUGIN_ENTRIES_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PINDOWN_EXPORT __attribute__((visibility("default")))

/* UCX's functions of these names. Its status is one byte wide. */
typedef signed char ucp_init_version_fn(unsigned major, unsigned minor, const void* params,
                                        const void* config, void* context);
typedef signed char uct_query_components_fn(void* components, unsigned* count);

/* In libuct_pindown.so. The first two do the work of the real function that they are given. */
PINDOWN_EXPORT signed char pindown_ucx_init(ucp_init_version_fn* real, unsigned major, unsigned minor,
                                            const void* params, const void* config, void* context);
PINDOWN_EXPORT signed char pindown_ucx_query_components(uct_query_components_fn* real, void* components,
                                                        unsigned* count);
PINDOWN_EXPORT bool pindown_ucx_declines_fork_init(void);

/* In libpindown-job.so. */
/* Makes this process one that `pindown top` shows, and that leaves a statistics file. */
PINDOWN_EXPORT void pindown_job_join(void);
/* Writes that file, if it is wanted and the process has joined, has used a cache, or `regardless`. */
PINDOWN_EXPORT void pindown_job_write_stats(bool regardless);

#ifdef __cplusplus
}
#endif
#endif
