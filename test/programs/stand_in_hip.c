/* A stand-in for HIP, above stand_in_other_gpus.c. */
#include <stdint.h>
#include <stdlib.h>

int cuPointerGetAttribute(void* value, int attribute, uintptr_t address);

/* A failure would become the program's own last error, so none may happen. */
int hipPointerGetAttribute(void* value, int attribute, uintptr_t address) {
  if (cuPointerGetAttribute(value, attribute, address) != 0) abort();
  return 0;
}
