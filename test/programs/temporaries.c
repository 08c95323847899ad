/* Allocates, fills, registers and frees an array again and again. Prints how many allocations were recycled,
 * and why not if none could be. The arguments are how many arrays it has at once, and how many bytes it
 * fills. */
#include <inttypes.h>
#include <pindown/pindown.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "require.h"

static int pin(void* context, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
  (void)context, (void)length, (void)iova, (void)access;
  *handle = addr;
  return 0;
}
static void unpin(void* context, void* handle) { (void)context, (void)handle; }

int main(int argc, char** argv) {
  enum { BYTES = 1 << 20, MOST = 4 };
  const long count = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
  const size_t filled = argc > 2 ? strtoul(argv[2], NULL, 10) : BYTES;
  REQUIRE(count <= MOST && filled <= BYTES);
  const pindown_backend backend = {.struct_size = sizeof(backend), .pin = pin, .unpin = unpin};
  pindown_cache* cache = NULL;
  REQUIRE(pindown_cache_create(&backend, NULL, &cache) == 0);
  for (int step = 0; step < 10; ++step) {
    char* arrays[MOST];
    for (long i = 0; i < count; ++i) {
      pindown_region* region = NULL;
      arrays[i] = memset(malloc(BYTES), 1, filled);
      REQUIRE(pindown_acquire(cache, arrays[i], BYTES, 0, &region) == 0);
      pindown_release(cache, region);
    }
    for (long i = 0; i < count; ++i) free(arrays[i]);
  }
  pindown_cache_destroy(cache);
  pindown_stats stats = {.struct_size = sizeof(stats)};
  REQUIRE(pindown_process_stats(&stats) == 0);
  printf("%" PRIu64 " recycled: %s\n", stats.recycled,
         pindown_recycle() == 0 ? "it runs" : pindown_last_error());
  return 0;
}
