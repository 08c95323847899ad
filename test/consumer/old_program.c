/* Stands for a program built against an earlier release, whose structs were shorter. */
#include <pindown/pindown.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int pin(void* context, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
  (void)context, (void)length, (void)iova, (void)access;
  *handle = addr;
  return 0;
}
static void unpin(void* context, void* handle) { (void)context, (void)handle; }

int main(void) {
  /* What lies beyond each struct_size must be neither read nor written. */
  pindown_backend backend;
  pindown_options options;
  pindown_stats stats;
  memset(&backend, 0xff, sizeof(backend));
  memset(&options, 0xff, sizeof(options));
  memset(&stats, 0xff, sizeof(stats));
  backend.struct_size = offsetof(pindown_backend, keys);
  backend.pin = pin;
  backend.unpin = unpin;
  options.struct_size = offsetof(pindown_options, flags);
  options.monitor = PINDOWN_MONITOR_AUTO;
  stats.struct_size = offsetof(pindown_stats, invalidations);

  char buffer[100];
  pindown_cache* cache = NULL;
  int status = pindown_cache_create(&backend, &options, &cache);
  for (int i = 0; i < 3 && status == 0; ++i) {
    pindown_region* region = NULL;
    status = pindown_acquire(cache, buffer, sizeof(buffer), PINDOWN_ACCESS_LOCAL_WRITE, &region);
    pindown_release(cache, region);
  }
  if (status != 0 || pindown_cache_stats(cache, &stats) != 0) {
    fprintf(stderr, "%s\n", pindown_last_error());
    return 1;
  }
  pindown_cache_destroy(cache);
  printf("%d hits\n", (int)stats.hits);
  return stats.invalidations == UINT64_MAX ? 0 : 1;
}
