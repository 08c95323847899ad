/* A stand-in for HIP, above stand_in_other_gpus.c. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int cuPointerGetAttribute(void* value, int attribute, uintptr_t address);

/* A failure would become the program's own last error. Only another thread's free may cause one, and the
 * tests free on the main thread. */
int hipPointerGetAttribute(void* value, int attribute, uintptr_t address) {
  const int result = cuPointerGetAttribute(value, attribute, address);
  if (result != 0 && syscall(SYS_gettid) == getpid()) abort();
  return result;
}
