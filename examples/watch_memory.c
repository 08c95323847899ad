/* The monitor with no RDMA: a cache of your own learns that its memory has changed. */
#include <pindown/monitor.h>
#include <stdio.h>
#include <sys/mman.h>

enum { SIZE = 64 << 10, BUFFERS = 3 };

static uint64_t counter;
static uint64_t last;

/* Call this before trusting anything that you have cached. */
static void catch_up(pindown_monitor* monitor) {
  uint64_t now = 0;
  while ((now = pindown_monitor_count(monitor, NULL, 0)) != last) {
    last = now;
    pindown_notification changes[16];
    const int count = pindown_monitor_get(monitor, changes, 16);
    for (int i = 0; i < count; ++i)
      printf("buffer %d: %zu bytes changed\n", (int)changes[i].cookie, changes[i].length);
  }
}

int main(void) {
  pindown_monitor* monitor = NULL;
  int status = pindown_monitor_create(&counter, NULL, &monitor);
  char* buffers[BUFFERS];
  for (int i = 0; i < BUFFERS && status == 0; ++i) {
    buffers[i] = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    status = pindown_monitor_watch(monitor, buffers[i], SIZE, i);
  }
  if (status != 0) {
    fprintf(stderr, "%s\n", pindown_last_error());
    return 1;
  }

  munmap(buffers[0], SIZE);
  catch_up(monitor);
  madvise(buffers[2], SIZE, MADV_DONTNEED);
  catch_up(monitor);
  pindown_monitor_destroy(monitor);
  return 0;
}
