/* What the preloaded library does for the libraries that it loads. Any other loader leaves these null. */
#ifndef PINDOWN_PLUGIN_PRELOAD_H
#define PINDOWN_PLUGIN_PRELOAD_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PINDOWN_FROM_PRELOAD __attribute__((visibility("default"), weak))

/* Sends to `ours` whatever reaches the function `real` by this name, now or later: calls through the loader,
 * and dlsym. Returns whether it could. */
PINDOWN_FROM_PRELOAD bool pindown_redirect(const char* name, const void* real, const void* ours);
/* The same for the calls of one loaded object, which has this address. False if it makes none. */
PINDOWN_FROM_PRELOAD bool pindown_redirect_import(const void* address, const char* name, const void* ours);

/* The function of that name in the loaded object that has the address, or in its dependencies. It is the
 * object's own, and not the preloaded library's entry. Null if there is none. */
PINDOWN_FROM_PRELOAD void* pindown_function_beside(const void* address, const char* name);

/* Room in the static TLS, which a library that is loaded later may not get. The first word begins as all
 * ones. */
__attribute__((visibility("default"),
               tls_model("initial-exec"))) extern __thread uint64_t pindown_thread_room[5];

/* Whether a library has called ibv_fork_init, and we have answered in its place. */
PINDOWN_FROM_PRELOAD bool pindown_skipped_fork_init(void);

/* For good. The text must stay valid. */
PINDOWN_FROM_PRELOAD void pindown_stop_recycling(const char* why);

#ifdef __cplusplus
}
#endif
#endif
