/* Usage: changed_buffer HOW [wait]
 * Pins a buffer through io_uring for 12 sends, and changes its pages in that way before every third. A small
 * one goes along each time. With `wait`, it then prints a line, and waits for the end of its input. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <liburing.h>
#include <pindown/uring.h>
#include <string.h>
#include <unistd.h>

#include "raw_discard.h"
#include "require.h"

enum { SIZE = 1 << 20, SMALL = 4096 };

static pindown_cache* cache;
static int file;

static void send_from(char* buffer, size_t size) {
  pindown_region* region = NULL;
  REQUIRE(pindown_acquire(cache, memset(buffer, 1, size), size, 0, &region) ==
          0); /* the line of the profile */
  pindown_release(cache, region);
}

static char* map_at(char* place, int flags) {
  return mmap(place, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

static void change(const char* how, char* buffer) {
  if (strstr(how, "raw") != NULL) raw_discard(buffer, SIZE);
  if (strstr(how, "beside") != NULL) raw_discard(buffer + SIZE, SMALL);
  if (strstr(how, "syscall") != NULL) REQUIRE(syscall(SYS_madvise, buffer, SIZE, MADV_DONTNEED) == 0);
  if (strstr(how, "madvise") != NULL) REQUIRE(madvise(buffer, SIZE, MADV_DONTNEED) == 0);
  if (strstr(how, "munmap") != NULL) REQUIRE(munmap(buffer, SIZE) == 0 && map_at(buffer, 0) == buffer);
  if (strstr(how, "fixed") != NULL) REQUIRE(map_at(buffer, MAP_FIXED) == buffer);
  if (strstr(how, "shrink") != NULL)
    REQUIRE(mremap(buffer, SIZE, SMALL, 0) == buffer && mremap(buffer, SMALL, SIZE, 0) == buffer);
  if (strstr(how, "punch") != NULL)
    REQUIRE(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, SIZE) == 0);
}

int main(int argc, char** argv) {
  struct io_uring ring;
  pindown_uring* table = NULL;
  pindown_backend backend = {.struct_size = sizeof(backend)};
  REQUIRE(io_uring_queue_init(4, &ring, 0) == 0 && pindown_uring_create(&ring, 16, &table) == 0);
  REQUIRE(pindown_uring_backend(table, &backend) == 0 && pindown_cache_create(&backend, NULL, &cache) == 0);
  char* buffer = mmap(NULL, SIZE + 4 * SMALL, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char* small = buffer + SIZE + 2 * SMALL;
  file = memfd_create("buffer", 0);
  if (strcmp(argv[1], "punch") == 0)
    REQUIRE(ftruncate(file, SIZE) == 0 &&
            mmap(buffer, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == buffer);
  for (int send = 0; send < 12; ++send) {
    if (send % 3 == 0) change(argv[1], buffer);
    send_from(buffer, SIZE);
    send_from(small, SMALL);
  }
  if (argc > 2 && strcmp(argv[2], "exec") == 0) return execlp("true", "true", NULL);
  if (argc > 2) {
    REQUIRE(puts("ready") >= 0 && fflush(stdout) == 0);
    while (getchar() != EOF) {
    }
  }
  pindown_cache_destroy(cache);
  return 0;
}
