/* Preloaded, it makes the library one of another layout. The caches, spaces and regions that it hands out
 * point to nothing, so a program that reads one crashes. It prints how many calls stood in for inline code.
 */
#define _GNU_SOURCE
#define PINDOWN_NO_INLINE
#include <dlfcn.h>
#include <pindown/inline.h>
#include <pindown/space.h>
#include <stdio.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

const unsigned pindown_inline_layout = PINDOWN_INLINE_LAYOUT + 1;

static int calls;
static int making_a_space; /* which makes a cache for the library's own use */

/* It is its own inverse. */
static void* hidden(const void* object) { return object != NULL ? (void*)~(uintptr_t)object : NULL; }

static int hand_out(int status, pindown_region** region) {
  *region = hidden(*region);
  return ++calls, status;
}

int pindown_cache_create(const pindown_backend* backend, const pindown_options* options,
                         pindown_cache** cache) {
  const int status = REAL(pindown_cache_create_domains)(&backend, 1, options, cache);
  if (!making_a_space) *cache = hidden(*cache);
  return status;
}

int pindown_space_create(const pindown_backend* backend, const pindown_options* options,
                         pindown_space** space) {
  making_a_space = 1;
  const int status = REAL(pindown_space_create)(backend, options, space);
  making_a_space = 0;
  *space = hidden(*space);
  return status;
}

int pindown_space_add_slot(pindown_space* space, uint64_t guest, void* host, size_t length) {
  return REAL(pindown_space_add_slot)(hidden(space), guest, host, length);
}

pindown_cache* pindown_space_cache(pindown_space* space) {
  return hidden(REAL(pindown_space_cache)(hidden(space)));
}

int pindown_inline_finish(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                          unsigned access, pindown_region** region) {
  return hand_out(REAL(pindown_inline_finish)(hidden(cache), addr, length, iova, access, region), region);
}

int pindown_inline_finish_space(pindown_space* space, uint64_t guest, size_t length, unsigned access,
                                pindown_region** region) {
  return hand_out(REAL(pindown_inline_finish_space)(hidden(space), guest, length, access, region), region);
}

void pindown_release(pindown_cache* cache, pindown_region* region) {
  ++calls, REAL(pindown_release)(hidden(cache), hidden(region));
}

void* pindown_region_handle(const pindown_region* region) {
  return ++calls, REAL(pindown_region_handle)(hidden(region));
}

uint32_t pindown_region_lkey(const pindown_region* region) {
  return ++calls, REAL(pindown_region_lkey)(hidden(region));
}

uint32_t pindown_region_rkey(const pindown_region* region) {
  return ++calls, REAL(pindown_region_rkey)(hidden(region));
}

__attribute__((destructor)) static void report(void) { printf("%d calls\n", calls); }
