/* Uses each call that is compiled into its caller, as C or as C++, and prints the hits. */
#include <pindown/space.h>
#include <stdio.h>
#include <string.h>

enum { LKEY = 11, RKEY = 22, PAGE = 1 << 16, GUEST = 5 * PAGE };

static char buffer[PAGE] __attribute__((aligned(PAGE)));

static int pin(void* context, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
  (void)context, (void)length, (void)iova, (void)access;
  *handle = addr;
  return 0;
}
static void unpin(void* context, void* handle) { (void)context, (void)handle; }
static void keys(void* context, void* handle, uint32_t* lkey, uint32_t* rkey) {
  (void)context, (void)handle;
  *lkey = LKEY, *rkey = RKEY;
}

static int is_right(pindown_cache* cache, pindown_region* region) {
  const int right = pindown_region_handle(region) == buffer && pindown_region_lkey(region) == LKEY &&
                    pindown_region_rkey(region) == RKEY;
  pindown_release(cache, region);
  return right;
}

int main(void) {
  pindown_backend backend;
  pindown_stats stats;
  pindown_cache* cache = NULL;
  pindown_space* space = NULL;
  pindown_region* region = NULL;
  memset(&backend, 0, sizeof(backend));
  backend.struct_size = sizeof(backend);
  backend.pin = pin;
  backend.unpin = unpin;
  backend.keys = keys;
  if (pindown_cache_create(&backend, NULL, &cache) != 0 ||
      pindown_space_create(&backend, NULL, &space) != 0 ||
      pindown_space_add_slot(space, GUEST, buffer, PAGE) != 0)
    return 1;
  for (int round = 0; round < 10; ++round) {
    if (pindown_acquire(cache, buffer, PAGE, 0, &region) != 0 || !is_right(cache, region)) return 2;
    if (pindown_acquire_iova(cache, buffer, PAGE, 0, 0, &region) != 0 || !is_right(cache, region)) return 3;
    if (pindown_space_acquire(space, GUEST, PAGE, 0, &region) != 0 ||
        !is_right(pindown_space_cache(space), region))
      return 4;
  }
  if (pindown_acquire(NULL, buffer, PAGE, 0, &region) == 0 || region != NULL ||
      pindown_region_handle(region) != NULL)
    return 5;
  pindown_release(cache, region);
  stats.struct_size = sizeof(stats);
  if (pindown_process_stats(&stats) != 0) return 6;
  printf("%d hits\n", (int)stats.hits);
  return 0;
}
