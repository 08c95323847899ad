/* Allocates, fills, registers and frees an array again and again. Prints how many allocations were recycled,
 * and why not if none could be. */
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

int main(void) {
  enum { BYTES = 1 << 20 };
  const pindown_backend backend = {.struct_size = sizeof(backend), .pin = pin, .unpin = unpin};
  pindown_cache* cache = NULL;
  REQUIRE(pindown_cache_create(&backend, NULL, &cache) == 0);
  for (int step = 0; step < 10; ++step) {
    pindown_region* region = NULL;
    char* array = memset(malloc(BYTES), 1, BYTES);
    REQUIRE(pindown_acquire(cache, array, BYTES, 0, &region) == 0);
    pindown_release(cache, region);
    free(array);
  }
  pindown_cache_destroy(cache);
  pindown_stats stats = {.struct_size = sizeof(stats)};
  REQUIRE(pindown_process_stats(&stats) == 0);
  printf("%" PRIu64 " recycled: %s\n", stats.recycled,
         pindown_recycle() == 0 ? "it runs" : pindown_last_error());
  return 0;
}
