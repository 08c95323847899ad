/* The C API over io_uring: a cached fixed buffer follows its address to new pages. */
#include <liburing.h>
#include <pindown/uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 64 << 10 };

static void check(int status) {
  if (status == 0) return;
  fprintf(stderr, "%s\n", pindown_last_error());
  exit(1);
}

/* Writes the text to standard output through a fixed buffer. */
static void print(pindown_cache* cache, struct io_uring* ring, const char* text) {
  pindown_region* region = NULL;
  check(pindown_acquire(cache, text, strlen(text), 0, &region));

  struct io_uring_cqe* done = NULL;
  const int buffer_index = (int)pindown_region_lkey(region);
  io_uring_prep_write_fixed(io_uring_get_sqe(ring), STDOUT_FILENO, text, strlen(text), -1, buffer_index);
  if (io_uring_submit(ring) != 1 || io_uring_wait_cqe(ring, &done) != 0 || done->res < 0) exit(1);
  io_uring_cqe_seen(ring, done);

  pindown_release(cache, region);
}

int main(void) {
  pindown_uring* uring = NULL;
  pindown_backend backend = {.struct_size = sizeof(backend)};
  pindown_cache* cache = NULL;
  check(pindown_uring_create(NULL, 0, &uring));
  check(pindown_uring_backend(uring, &backend));
  check(pindown_cache_create(&backend, NULL, &cache));

  char* buffer = NULL;
  for (int mapping = 1; mapping <= 2; ++mapping) {
    buffer = mmap(buffer, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) return 1;
    for (int message = 1; message <= 2; ++message) {
      snprintf(buffer, SIZE, "mapping %d, message %d\n", mapping, message);
      print(cache, pindown_uring_ring(uring), buffer);
    }
    munmap(buffer, SIZE);
  }

  pindown_stats stats = {.struct_size = sizeof(stats)};
  check(pindown_cache_stats(cache, &stats));
  printf("%d hits, %d misses\n", (int)stats.hits, (int)stats.misses);
  pindown_cache_destroy(cache);
  pindown_uring_destroy(uring);
  return 0;
}
