/* Preloaded, it starts a monitor, unless WITHOUT_MONITOR is set. Then it calls getppid, as a sign for a
 * tracer. It says at the start and at the end if the process has doubt. */
#include <pindown/monitor.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "require.h"

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* Returns the milliseconds that it took. */
double start_monitor(void) {
  static uint64_t counter;
  const pindown_options options = {.struct_size = sizeof(options), .monitor = PINDOWN_MONITOR_HYBRID};
  pindown_monitor* monitor = NULL;
  const double start = milliseconds();
  require(pindown_monitor_create(&counter, &options, &monitor) == 0, "no monitor");
  return milliseconds() - start;
}

__attribute__((destructor)) static void tell_of_doubt(void) {
  if (pindown_doubt() != NULL) fprintf(stderr, "doubt: %s\n", pindown_doubt());
}

__attribute__((constructor)) static void start(void) {
  if (getenv("WITHOUT_MONITOR") == NULL) start_monitor();
  tell_of_doubt();
  unsetenv("LD_PRELOAD");
  getppid();
}
