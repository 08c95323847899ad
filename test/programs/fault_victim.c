/* Uses the library from start to finish while one thing fails: the Nth allocation if N is given, or a
 * system call that strace picks. Each stretch of library calls lies between a getppid and a getpgid.
 * It exits with 1 after a stale transfer, a leak or an error with no text, and prints its allocations. */
#define _GNU_SOURCE
#include <errno.h>
#include <liburing.h>
#include <pindown/monitor.h>
#include <pindown/space.h>
#include <pindown/uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "require.h"

enum { SIZE = 64 << 10 };

void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);

static _Thread_local bool armed;
static int allocations;
static int failing_allocation;
static _Atomic int pinned;
static pindown_backend real = {.struct_size = sizeof(real)};

static bool allocation_fails(void) {
  if (!armed || ++allocations != failing_allocation) return false;
  errno = ENOMEM;
  return true;
}
void* malloc(size_t size) { return allocation_fails() ? NULL : __libc_malloc(size); }
void* aligned_alloc(size_t alignment, size_t size) {
  return allocation_fails() ? NULL : __libc_memalign(alignment, size);
}

static void arm(void) {
  getppid();
  armed = true;
}
static bool succeeded(int status) {
  armed = false;
  getpgid(0);
  require(status >= 0 || *pindown_last_error() != '\0', "an error has no text");
  return status >= 0;
}
#define TRY(call) (arm(), succeeded(call))
#define DO(call) TRY(((call), 0))

static int pin(void* context, void* addr, size_t length, uint64_t iova, unsigned access, void** handle) {
  (void)iova; /* io_uring has none */
  const int status = real.pin(context, addr, length, (uintptr_t)addr, access, handle);
  if (status == 0) ++pinned;
  return status;
}
static void unpin(void* context, void* handle) {
  --pinned;
  real.unpin(context, handle);
}

static void transfer(pindown_uring* uring, pindown_cache* cache, char* buffer, size_t length) {
  static char pattern;
  memset(buffer, ++pattern, length);
  pindown_region* region = NULL;
  if (!TRY(pindown_acquire(cache, buffer, length, 0, &region))) return;
  struct io_uring* ring = pindown_uring_ring(uring);
  struct io_uring_cqe* done = NULL;
  const int file = memfd_create("sink", 0);
  io_uring_prep_write_fixed(io_uring_get_sqe(ring), file, buffer, length, 0,
                            (int)pindown_region_lkey(region));
  require(io_uring_submit(ring) == 1 && io_uring_wait_cqe(ring, &done) == 0, "the transfer failed");
  io_uring_cqe_seen(ring, done);
  static char arrived[SIZE];
  require(pread(file, arrived, length, 0) == (ssize_t)length && memcmp(arrived, buffer, length) == 0,
          "stale bytes");
  close(file);
  DO(pindown_release(cache, region));
}

/* The program's own call is repeated if it was the one to fail. */
static void replace(char* buffer) {
  arm();
  while (mmap(buffer, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
         buffer) {
  }
  succeeded(0);
}

static void use_cache(pindown_uring* uring, const pindown_backend* backend, char* buffer) {
  const pindown_options options = {
      .struct_size = sizeof(options), .flags = PINDOWN_PROGRESS_THREAD, .max_regions = 2};
  pindown_cache* cache = NULL;
  if (!TRY(pindown_cache_create(backend, &options, &cache))) return;
  for (int round = 0; round < 2; ++round) {
    transfer(uring, cache, buffer, SIZE / 2);
    transfer(uring, cache, buffer + SIZE / 4, SIZE / 2);
    transfer(uring, cache, buffer, SIZE / 2);
    replace(buffer);
  }
  transfer(uring, cache, buffer, SIZE);
  TRY(pindown_flush_all(cache));
  DO(pindown_cache_destroy(cache));
}

static void use_monitor(char* buffer) {
  static uint64_t counter;
  pindown_monitor* monitor = NULL;
  if (!TRY(pindown_monitor_create(&counter, NULL, &monitor))) return;
  if (TRY(pindown_monitor_watch(monitor, buffer, SIZE, 1))) {
    replace(buffer);
    pindown_notification change;
    int count = 0;
    TRY(count = pindown_monitor_get(monitor, &change, 1));
    require(counter != 0 && count == 1, "a change was lost");
  }
  DO(pindown_monitor_destroy(monitor));
}

static void use_space(const pindown_backend* backend, char* buffer) {
  pindown_space* space = NULL;
  pindown_region* region = NULL;
  if (!TRY(pindown_space_create(backend, NULL, &space))) return;
  TRY(pindown_space_add_slot(space, 0, buffer, SIZE));
  if (TRY(pindown_space_acquire(space, 0, 1, 0, &region)))
    DO(pindown_release(pindown_space_cache(space), region));
  DO(pindown_space_destroy(space));
}

int main(int argc, char** argv) {
  alarm(20);
  failing_allocation = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
  char* buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  pindown_uring* uring = NULL;
  if (TRY(pindown_uring_create(NULL, 16, &uring)) && TRY(pindown_uring_backend(uring, &real))) {
    pindown_backend counting = real;
    counting.pin = pin;
    counting.unpin = unpin;
    use_cache(uring, &counting, buffer);
    use_monitor(buffer);
    use_space(&counting, buffer);
    use_cache(uring, &counting, buffer);
  }
  DO(pindown_uring_destroy(uring));
  require(pinned == 0, "a pin leaked");
  printf("%d\n", allocations);
  return 0;
}
