/* Usage: page_changer LIBRARY
 * An ordinary program, which changes pages through its allocator, its threads and the loader, and by calls of
 * its own. The library is odd_sites. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>

#include "raw_discard.h"
#include "require.h"

enum { SIZE = 64 << 10 };

static void* allocate(void* unused) {
  for (size_t size = 1000; size < (size_t)400 << 20; size *= 3) {
    char* volatile block = malloc(size);
    char* volatile larger = realloc(block, 2 * size);
    require(larger != NULL, "realloc");
    *larger = 1;
    free(larger);
  }
  return unused;
}

int main(int argc, char** argv) {
  require(argc == 2, "usage: page_changer LIBRARY");
  char* pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int round = 0; round < 3; ++round) {
    pthread_t thread;
    pthread_create(&thread, NULL, allocate, NULL);
    allocate(NULL);
    pthread_join(thread, NULL);
    raw_discard(pages, SIZE);

    void* library = dlopen(argv[1], RTLD_NOW);
    require(library != NULL, "dlopen");
    long (*discard)(void*, size_t, int, long) = dlsym(library, "discard_by_branch");
    require(discard(pages, SIZE, MADV_DONTNEED, 1) == 0 && dlclose(library) == 0, "the library's call");

    const int id = shmget(IPC_PRIVATE, SIZE, 0600);
    require(shmdt(shmat(id, NULL, 0)) == 0 && shmctl(id, IPC_RMID, NULL) == 0, "a segment");
  }
  return 0;
}
