/* Usage: lifetime SCENE [LIBRARY]
 * Programs whose main ends early, or that use a cache while the loader's lock is held. Each prints "done"
 * from an exit handler. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pindown/pindown.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "require.h"

static pindown_cache* cache;
static pthread_t main_thread;

static int pin(void* context, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
  (void)context, (void)length, (void)iova, (void)access;
  *handle = addr;
  return 0;
}
static void unpin(void* context, void* handle) { (void)context, (void)handle; }

/* Returns whether the second of two acquires was a hit. */
static bool keeps(void* byte) {
  const pindown_backend backend = {.struct_size = sizeof(backend), .pin = pin, .unpin = unpin};
  const pindown_options options = {.struct_size = sizeof(options), .flags = PINDOWN_PROGRESS_THREAD};
  require(cache != NULL || pindown_cache_create(&backend, &options, &cache) == 0, "no cache");
  pindown_stats stats = {.struct_size = sizeof(stats)};
  uint64_t hits = 0;
  for (int use = 0; use < 2; ++use) {
    pindown_region* region = NULL;
    require(pindown_acquire(cache, byte, 1, 0, &region) == 0, "no region");
    pindown_release(cache, region);
    hits = stats.hits;
    pindown_cache_stats(cache, &stats);
  }
  return stats.hits > hits;
}

static void* use_each_kind_of_memory(void* unused) {
  static const char constant[] = "in a loaded object";
  require(keeps(mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
          "nothing is kept");
  keeps(mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  keeps((void*)constant);
  pindown_region* region = NULL;
  require(pindown_acquire(cache, NULL, 1, 0, &region) != 0 && *pindown_last_error() != 0, "no error");
  return unused;
}

static void* after_main(void* unused) {
  pthread_join(main_thread, NULL);
  usleep(300000); /* an exit for the program would come by now */
  use_each_kind_of_memory(NULL);
  puts("the last thread ends");
  return unused;
}

/* The library's constructor calls this. */
void while_loading(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, use_each_kind_of_memory, NULL);
  pthread_join(thread, NULL);
}

static void say_done(void) { puts("done"); }

int main(int argc, char** argv) {
  require(argc > 1 && atexit(say_done) == 0, "no scene");
  main_thread = pthread_self();
  if (strcmp(argv[1], "load") == 0) return dlopen(argv[2], RTLD_NOW) == NULL;
  if (strcmp(argv[1], "cache_after_main") != 0) use_each_kind_of_memory(NULL);
  if (strcmp(argv[1], "destroyed_cache") == 0) pindown_cache_destroy(cache), cache = NULL;
  pthread_t thread;
  pthread_create(&thread, NULL, after_main, NULL);
  pthread_exit(NULL);
}
