/* The loaded objects' tables of symbols. To change one changes no code, so it works where that is forbidden.
 */
#ifndef PINDOWN_PRELOAD_SYMBOLS_H
#define PINDOWN_PRELOAD_SYMBOLS_H

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct object {
  const struct dl_phdr_info* loaded;
  ElfW(Sym) * symbols;
  const char* names;
  const uint32_t* gnu_hash;
  const uint32_t* hash;
  const uint16_t* versions;
  const ElfW(Rela) * relocations[2];
  size_t relocation_bytes[2];
};

struct object read_object(const struct dl_phdr_info* loaded);
bool object_has(const struct object* object, const void* address);
/* The current version of a function that the object itself defines, or null. */
const void* function_of(const struct object* object, const char* name);

/* The base of the loaded object that has the address, or null. */
static inline const void* object_of(const void* address) {
  Dl_info object;
  return dladdr(address, &object) != 0 ? object.dli_fbase : NULL;
}

#endif
