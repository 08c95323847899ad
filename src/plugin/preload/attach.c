#include "plugin/preload/attach.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "plugin/entries.h"
#include "plugin/preload.h"
#include "plugin/preload/entries.h"
#include "plugin/preload/plugins.h"
#include "plugin/preload/symbols.h"

/* Each definition of an entry gets a stub of its own, which so knows the real function. */
/* clang-format off */
#define EIGHT(apply, n) apply(n##0) apply(n##1) apply(n##2) apply(n##3) apply(n##4) apply(n##5) apply(n##6) apply(n##7)
#define SIXTY_FOUR(apply, n) \
  EIGHT(apply, n##0) EIGHT(apply, n##1) EIGHT(apply, n##2) EIGHT(apply, n##3) \
  EIGHT(apply, n##4) EIGHT(apply, n##5) EIGHT(apply, n##6) EIGHT(apply, n##7)
#define FOR_EACH_STUB(apply) SIXTY_FOUR(apply, 00) SIXTY_FOUR(apply, 01) /* in octal */
/* clang-format on */
enum { STUBS = 128 };

static struct attached {
  const void* real;
  const struct entry* entry;
} attached[STUBS];

#define DEFINE_STUB(index)                                                       \
  static word stub_##index(PARAMETERS) {                                         \
    struct call call = {(word(*)(PARAMETERS))attached[index].real, {ARGUMENTS}}; \
    return attached[index].entry->serve(&call);                                  \
  }
FOR_EACH_STUB(DEFINE_STUB)
#define LIST_STUB(index) (void*)stub_##index,
static const void* const stubs[STUBS] = {FOR_EACH_STUB(LIST_STUB)};

static void* original(const void* function) {
  for (size_t i = 0; i < STUBS; ++i) {
    if (stubs[i] == function) return (void*)attached[i].real;
  }
  return (void*)function;
}

/* A library that is loaded again at the same address gets its old stub. */
static void attach(const struct entry* entry, const void* real) {
  size_t i = 0;
  while (i < STUBS && attached[i].real != NULL && (attached[i].real != real || attached[i].entry != entry))
    ++i;
  if (i == STUBS) return;
  attached[i] = (struct attached){real, entry};
  pindown_redirect(entry->name, real, stubs[i]);
}

static int count_object(struct dl_phdr_info* loaded, size_t size, void* count) {
  (void)loaded, (void)size;
  ++*(size_t*)count;
  return 0;
}

static int attach_unless_old(struct dl_phdr_info* loaded, size_t size, void* context) {
  (void)size;
  size_t* old = context;
  if (*old != 0) return --*old, 0;
  const struct object object = read_object(loaded);
  for (const struct entry* entry = entries; entry->name != NULL; ++entry) {
    const void* real = function_of(&object, entry->name);
    if (real != NULL && object_has(&object, real) && function_of(&object, entry->companion) != NULL)
      attach(entry, real);
  }
  return 0;
}

/* It runs for the first object only, to have the loader's lock. The new ones are at the end of the list. */
static int attach_to_new_objects(struct dl_phdr_info* first, size_t size, void* unused) {
  (void)size, (void)unused;
  static unsigned long long loads_seen;
  const size_t loads = first->dlpi_adds - loads_seen;
  loads_seen = first->dlpi_adds;
  if (loads == 0) return 1;
  size_t objects = 0;
  dl_iterate_phdr(count_object, &objects);
  size_t old = objects > loads ? objects - loads : 0;
  dl_iterate_phdr(attach_unless_old, &old);
  return 1;
}

static void look_at_new_objects(void) {
  const int error = errno;
  if (!is_disabled()) dl_iterate_phdr(attach_to_new_objects, NULL);
  errno = error;
}

/* Each library calls this hook of gprof's, if there is one, once it is relocated and before its constructors.
 */
PINDOWN_EXPORT __attribute__((alias("look_at_new_objects"))) void __gmon_start__(void);

/* A program that is built for gprof has its own, which it calls itself too. */
__attribute__((constructor)) static void start_attaching(void) {
  const void* first = dlsym(RTLD_DEFAULT, "__gmon_start__");
  if (!is_disabled() && object_of(first) != object_of(attached))
    pindown_redirect("__gmon_start__", first, look_at_new_objects);
  look_at_new_objects();
}

static void* function_in(const char* path, const char* name) {
  void* library = path[0] != '\0' ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void* function = library != NULL ? original(dlsym(library, name)) : NULL;
  if (library != NULL) dlclose(library);
  return function != NULL && object_of(function) != object_of(attached) ? function : NULL;
}

void* pindown_function_beside(const void* address, const char* name) {
  Dl_info object;
  return dladdr(address, &object) != 0 ? function_in(object.dli_fname, name) : NULL;
}

struct nth_object {
  size_t before;
  char path[PATH_MAX];
};
static int copy_path(struct dl_phdr_info* object, size_t size, void* wanted) {
  (void)size;
  struct nth_object* nth = wanted;
  return nth->before-- == 0 && snprintf(nth->path, sizeof(nth->path), "%s", object->dlpi_name) >= 0;
}

/* Before glibc 2.36, RTLD_NEXT gives a function's oldest version, and its library's handle the current one.
 * After dlopen(RTLD_LOCAL) only the caller's own dependencies have it. A tail call hides the caller, and then
 * any library must do, but for one that was preloaded ahead of ours, since that goes on to ours. */
void* real_function(const char* name, const void* caller) {
  void* next = original(dlsym(RTLD_NEXT, name));
  void* function = pindown_function_beside(next != NULL ? next : caller, name);
  if (next != NULL) return function != NULL ? function : next;
  const void* first = dlsym(RTLD_DEFAULT, name);
  struct nth_object nth;
  for (size_t index = 0; function == NULL || function == first; ++index) {
    nth.before = index;
    if (dl_iterate_phdr(copy_path, &nth) == 0) return NULL;
    function = function_in(nth.path, name);
  }
  return function;
}
