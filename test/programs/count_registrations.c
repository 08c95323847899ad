/* Preloaded, it prints how many regions the process registered and deregistered through verbs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static _Atomic int registered;
static _Atomic int deregistered;

static void* real(const char* name) {
  return dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
}

void* ibv_reg_mr_iova2(void* pd, void* address, size_t length, uint64_t iova, unsigned access) {
  __typeof__(ibv_reg_mr_iova2)* next = real(__func__);
  void* region = next(pd, address, length, iova, access);
  if (region != NULL) ++registered;
  if (getenv("PIN_TWICE") != NULL) next(pd, address, length, iova, access); /* and that one stays */
  return region;
}

void* ibv_reg_mr(void* pd, void* address, size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

int ibv_dereg_mr(void* region) {
  __typeof__(ibv_dereg_mr)* next = real(__func__);
  ++deregistered;
  return next(region);
}

__attribute__((destructor)) static void report(void) {
  if (registered > 0) printf("registered %d, deregistered %d\n", registered, deregistered);
}
