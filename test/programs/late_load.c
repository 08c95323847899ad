/* Loads copies of libpindown late, beside threads that allocate and map. No copy may then go stale. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pindown/pindown.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "raw_discard.h"
#include "require.h"

enum { SIZE = 64 << 10, READ_WRITE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

#define IN(library, name) ((__typeof__(name)*)dlsym(library, #name))

static _Atomic bool stop;

static void* churn(void* unused) {
  while (!stop) {
    void* volatile block = aligned_alloc(4096, 40 << 20);
    free(block);
    munmap(mmap(NULL, SIZE, READ_WRITE, ANONYMOUS, -1, 0), SIZE);
  }
  return unused;
}

/* A handle is the first byte that the memory had when it was pinned. */
static int pin(void* context, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
  (void)context, (void)length, (void)iova, (void)access;
  *handle = (void*)(uintptr_t) * (char*)addr;
  return 0;
}
static void unpin(void* context, void* handle) { (void)context, (void)handle; }

int main(int argc, char** argv) {
  /* A large array fills the addresses below libc, where the hooks would like a page. */
  const size_t array = (size_t)3 << 30;
  require(mmap(NULL, array, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED, "no array");
  pthread_t threads[2];
  for (int i = 0; i < 2; ++i) pthread_create(&threads[i], NULL, churn, NULL);
  void* libraries[8];
  pindown_cache* caches[8];
  int count = 0;
  for (int i = 1; i < argc && count < 8; ++i) {
    const pindown_backend backend = {.struct_size = sizeof(backend), .pin = pin, .unpin = unpin};
    require((libraries[count] = dlopen(argv[i], RTLD_NOW)) != NULL, argv[i]);
    require(IN(libraries[count], pindown_cache_create)(&backend, NULL, &caches[count]) == 0, "no cache");
    ++count;
  }
  char* buffer = mmap(NULL, SIZE, READ_WRITE, ANONYMOUS, -1, 0);
  for (char round = 1; round < 100; ++round) {
    *buffer = round;
    for (int use = 0; use < 2 * count; ++use) {
      const int i = (use + round) % count;
      pindown_region* region = NULL;
      require(IN(libraries[i], pindown_acquire)(caches[i], buffer, SIZE, 0, &region) == 0, "no region");
      require(IN(libraries[i], pindown_region_handle)(region) == (void*)(uintptr_t)round, "a stale hit");
      IN(libraries[i], pindown_release)(caches[i], region);
    }
    if (round % 2 == 0)
      require(mmap(buffer, SIZE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == buffer, "mmap");
    if (round % 2 == 1) raw_discard(buffer, SIZE);
  }
  pindown_stats stats = {.struct_size = sizeof(stats)};
  uint64_t hits = 0;
  for (int i = 0; i < count; ++i) {
    IN(libraries[i], pindown_cache_stats)(caches[i], &stats);
    hits += stats.hits;
    IN(libraries[i], pindown_cache_destroy)(caches[i]);
    dlclose(libraries[i]);
  }
  usleep(10000); /* the threads go on through the hooks */
  stop = true;
  for (int i = 0; i < 2; ++i) pthread_join(threads[i], NULL);
  require(hits > 0, "nothing hit");
  return 0;
}
