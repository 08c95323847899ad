/* Two threads follow the recipe in docs/monitor.md, with which this is linked. One is slow to forget an
 * entry, and the other must not get to its lookup meanwhile. */
#define _GNU_SOURCE
#include <pindown/monitor.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#include "require.h"

extern uint64_t counter;
void catch_up(pindown_monitor* monitor, const void* addr, size_t length);

static _Atomic bool forgetting;
static _Atomic bool forgotten;

void forget(uint64_t cookie) {
  forgetting = cookie == 1;
  usleep(100000);
  forgotten = true;
}

static void* first_thread(void* monitor) {
  catch_up(monitor, NULL, 0);
  return NULL;
}

int main(void) {
  pindown_monitor* monitor = NULL;
  char* page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pindown_monitor_create(&counter, NULL, &monitor) == 0, "no monitor");
  require(pindown_monitor_watch(monitor, page, 1, 1) == 0, "no watch");
  madvise(page, 1, MADV_DONTNEED);
  pthread_t thread;
  pthread_create(&thread, NULL, first_thread, monitor);
  while (!forgetting) usleep(100);
  catch_up(monitor, NULL, 0);
  require(forgotten, "a lookup would hit a stale entry");
  return pthread_join(thread, NULL);
}
