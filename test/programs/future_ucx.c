/* Preloaded under `pindown run`, it makes UCX claim a version that no release of ours knows. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#include "../../src/plugin/preload.h"

static void get_version(unsigned* major, unsigned* minor, unsigned* release) {
  *major = 1;
  *minor = 99;
  *release = 0;
}

__attribute__((constructor)) static void start(void) {
  void* real = dlsym(RTLD_DEFAULT, "ucp_get_version");
  if (real != NULL && pindown_redirect != NULL) pindown_redirect("ucp_get_version", real, get_version);
}
