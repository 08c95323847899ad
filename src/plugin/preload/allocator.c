/* The preloaded library's malloc and free. They offer large blocks to the recycler, once there is one, and
 * pass everything else to the next allocator. That must be by a tail call, as sanitizers and profilers go by
 * their caller's address. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <malloc.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "plugin/entries.h"
#include "plugin/fork_safety.h"
#include "plugin/preload.h"
#include "plugin/preload/plugins.h"
#include "plugin/preload/symbols.h"
#include "rcache/observer.h"
#include "recycle/allocator.h"

/* Another libc lacks these. */
#pragma weak dladdr1
#pragma weak gnu_get_libc_version

#define FOR_EACH_ALLOCATING(apply) \
  apply(malloc) apply(calloc) apply(realloc) apply(free) apply(posix_memalign)
#define FOR_EACH_OTHER(apply)                                                                                \
  apply(memalign) apply(aligned_alloc) apply(malloc_trim) apply(setrlimit) apply(setrlimit64) apply(prlimit) \
      apply(prlimit64) apply(mallopt) apply(unshare) apply(setns)
#define DECLARE(name) static __typeof__(name)* next_##name;
FOR_EACH_ALLOCATING(DECLARE)
FOR_EACH_OTHER(DECLARE)

/* Requests of at least this size take the slow path. It is 0 until the next functions are known. */
static size_t slow_from;
static const size_t never = SIZE_MAX;
static const struct pindown_recycler* recycler;
static const char* obstacle;
static _Atomic bool threshold_is_fixed;

static size_t threshold(void) { return __atomic_load_n(&slow_from, __ATOMIC_ACQUIRE); }
static bool is_slow(size_t bytes) { return __builtin_expect(bytes >= threshold(), 0); }

/* glibc has a block's size in the word before it. */
static bool is_slow_block(const void* block) {
  const size_t from = threshold();
  return from != never && block != NULL &&
         __builtin_expect(from == 0 || ((const size_t*)block)[-1] >= from, 0);
}

/* A program that takes the function's address has a stub for it, which does not count. */
static bool comes_to_us_first(const char* name) {
  Dl_info object;
  const ElfW(Sym)* symbol = NULL;
  return dladdr1(dlsym(RTLD_DEFAULT, name), &object, (void**)&symbol, RTLD_DL_SYMENT) != 0 &&
         (object.dli_fbase == object_of(&slow_from) || (symbol != NULL && symbol->st_shndx == SHN_UNDEF));
}

/* The first call comes before there is a second thread. False within it: before glibc 2.34 dlsym calls
 * calloc, and does without if that fails. */
static bool know_next_functions(void) {
  static volatile bool finding;
  if (threshold() != 0) return true;
  if (finding) return false;
  finding = true;
  bool alone = dladdr1 != NULL && gnu_get_libc_version != NULL;
#define FIND(name) next_##name = dlsym(RTLD_NEXT, #name);
#define CHECK(name) alone = alone && comes_to_us_first(#name);
  FOR_EACH_ALLOCATING(FIND) FOR_EACH_OTHER(FIND) __atomic_store_n(&slow_from, never, __ATOMIC_RELEASE);
  FOR_EACH_ALLOCATING(CHECK)
  if (!alone || object_of(next_malloc) != object_of(gnu_get_libc_version))
    obstacle = "the program has another allocator, a sanitizer or a heap profiler";
  return true;
}

__attribute__((constructor)) static void start(void) { know_next_functions(); }

/* Null unless the recycler runs. */
static const struct pindown_recycler* running(void) {
  return threshold() == PINDOWN_LARGE_BLOCK ? recycler : NULL;
}

/* Null if the next allocator must be asked. */
static void* allocate(size_t bytes, size_t alignment, bool zeroed) {
  const bool is_power_of_two = alignment != 0 && (alignment & (alignment - 1)) == 0;
  return running() != NULL && is_power_of_two ? recycler->allocate(bytes, alignment, zeroed) : NULL;
}

static bool give_back(void) { return recycler != NULL && recycler->give_back(); }

/* The fast paths have no frame, so each slow one is a function of its own. */
#define SLOW __attribute__((noinline)) static

SLOW void* slow_malloc(size_t bytes) {
  if (!know_next_functions()) return NULL;
  void* block = allocate(bytes, 1, false);
  return block != NULL ? block : next_malloc(bytes);
}

PINDOWN_EXPORT void* malloc(size_t size) { return is_slow(size) ? slow_malloc(size) : next_malloc(size); }

SLOW void* slow_calloc(size_t bytes) {
  if (!know_next_functions()) return NULL;
  void* block = allocate(bytes, 1, true);
  return block != NULL ? block : next_calloc(1, bytes);
}

PINDOWN_EXPORT void* calloc(size_t nmemb, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(nmemb, size, &bytes)) bytes = SIZE_MAX;
  return is_slow(bytes) ? slow_calloc(bytes) : next_calloc(nmemb, size);
}

PINDOWN_EXPORT void* memalign(size_t alignment, size_t size) {
  void* block = is_slow(size) && know_next_functions() ? allocate(size, alignment, false) : NULL;
  return block != NULL ? block : next_memalign(alignment, size);
}

PINDOWN_EXPORT void* aligned_alloc(size_t alignment, size_t size) {
  void* block = is_slow(size) && know_next_functions() ? allocate(size, alignment, false) : NULL;
  return block != NULL ? block : next_aligned_alloc(alignment, size);
}

PINDOWN_EXPORT int posix_memalign(void** memptr, size_t alignment, size_t size) {
  const bool is_ours = is_slow(size) && know_next_functions() && alignment >= sizeof(void*);
  void* block = is_ours ? allocate(size, alignment, false) : NULL;
  if (block == NULL) return next_posix_memalign(memptr, alignment, size);
  *memptr = block;
  return 0;
}

SLOW void* slow_realloc(void* block, size_t bytes) {
  if (!know_next_functions()) return NULL;
  if (running() == NULL) return next_realloc(block, bytes);
  if (block == NULL) return slow_malloc(bytes);
  recycler->before_resize(block, bytes);
  void* resized = next_realloc(block, bytes);
  return resized == NULL && bytes != 0 && give_back() ? next_realloc(block, bytes) : resized;
}

PINDOWN_EXPORT void* realloc(void* ptr, size_t size) {
  return is_slow(size) || is_slow_block(ptr) ? slow_realloc(ptr, size) : next_realloc(ptr, size);
}

SLOW void slow_free(void* block) {
  if (know_next_functions() && (running() == NULL || !recycler->park(block, threshold_is_fixed)))
    next_free(block);
}

PINDOWN_EXPORT void free(void* ptr) {
  if (ptr == NULL) return;
  is_slow_block(ptr) ? slow_free(ptr) : next_free(ptr);
}

PINDOWN_EXPORT int malloc_trim(size_t pad) {
  know_next_functions();
  const bool gave = give_back();
  return next_malloc_trim(pad) != 0 || gave;
}

/* Most settings stop glibc from raising its threshold. */
PINDOWN_EXPORT int mallopt(int param, int val) {
  know_next_functions();
  if (param < 0 && param >= M_MMAP_MAX) threshold_is_fixed = true;
  return next_mallopt(param, val);
}

void pindown_stop_recycling(const char* why) {
  know_next_functions();
  obstacle = why;
  __atomic_store_n(&slow_from, never, __ATOMIC_RELEASE);
  give_back();
  if (recycler != NULL) recycler->stop();
}

/* The kernel refuses some namespaces to a process with a second thread. */
static void pause_threads(bool is_paused) {
  const int error = errno;
  know_next_functions();
  if (running() != NULL) pindown_stop_recycling("the process has changed its namespaces");
  __typeof__(pindown_private_pause_chores_1)* pause_chores =
      is_loaded(&job_library) ? OURS(job_library, pindown_private_pause_chores_1) : NULL;
  if (pause_chores != NULL) pause_chores(is_paused);
  errno = error;
}

PINDOWN_EXPORT int unshare(int flags) {
  pause_threads(true);
  const int status = next_unshare(flags);
  pause_threads(false);
  return status;
}

PINDOWN_EXPORT int setns(int fd, int nstype) {
  pause_threads(true);
  const int status = next_setns(fd, nstype);
  pause_threads(false);
  return status;
}

/* Any call that maps could then fail for a parked block's sake, and most cannot be tried again. */
static const char limited[] = "the process's address space is limited";

static bool has_a_limit(void) {
  struct rlimit addresses = {0, 0};
  struct rlimit data = {0, 0};
  getrlimit(RLIMIT_AS, &addresses);
  getrlimit(RLIMIT_DATA, &data);
  return addresses.rlim_cur != RLIM_INFINITY || data.rlim_cur != RLIM_INFINITY;
}

static int after_new_limit(int status) {
  if (status == 0 && running() != NULL && has_a_limit()) pindown_stop_recycling(limited);
  return status;
}

#define DEFINE_LIMIT_CALLS(bits)                                                                         \
  PINDOWN_EXPORT int setrlimit##bits(__rlimit_resource_t resource, const struct rlimit##bits* rlimits) { \
    know_next_functions();                                                                               \
    return after_new_limit(next_setrlimit##bits(resource, rlimits));                                     \
  }                                                                                                      \
  PINDOWN_EXPORT int prlimit##bits(pid_t pid, __rlimit_resource_t resource,                              \
                                   const struct rlimit##bits* limit, struct rlimit##bits* old_limit) {   \
    know_next_functions();                                                                               \
    return after_new_limit(next_prlimit##bits(pid, resource, limit, old_limit));                         \
  }
DEFINE_LIMIT_CALLS()
DEFINE_LIMIT_CALLS(64)

static bool never_overcommits(void) {
  char mode = 0;
  const int file = open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const bool never_does = read(file, &mode, 1) == 1 && mode == '2';
  close(file);
  return never_does;
}

static bool has_in(const char* variable, const char* text) {
  const char* value = getenv(variable);
  return value != NULL && strstr(value, text) != NULL;
}

static const char* why_step_aside(void) {
  if (obstacle != NULL) return obstacle;
  if (is_switched_on("PINDOWN_DISABLE")) return "PINDOWN_DISABLE is set";
  if (is_switched_off("PINDOWN_RECYCLE")) return "PINDOWN_RECYCLE is off";
  if (has_in("LD_PRELOAD", "vgpreload_")) return "the program runs under Valgrind";
  if (has_in("MALLOC_CHECK_", "") || has_in("MALLOC_PERTURB_", "") || has_in("MALLOC_TRACE", "") ||
      has_in("GLIBC_TUNABLES", "malloc.check") || has_in("GLIBC_TUNABLES", "malloc.perturb") ||
      has_in("GLIBC_TUNABLES", "mem.tagging"))
    return "glibc checks the heap";
  if (user_wants_fork_init()) return PINDOWN_FORK_INIT_STANDS;
  return has_a_limit() || never_overcommits() ? limited : NULL;
}

const char* pindown_preload_attach_1(const struct pindown_recycler* calls) {
  know_next_functions();
  if (running() != NULL) return recycler == calls ? NULL : "another copy of the library does it";
  const char* why = why_step_aside();
  if (why != NULL) return why;
  if (has_in("MALLOC_MMAP_THRESHOLD_", "") || has_in("MALLOC_TRIM_THRESHOLD_", "") ||
      has_in("MALLOC_TOP_PAD_", "") || has_in("MALLOC_MMAP_MAX_", "") || has_in("GLIBC_TUNABLES", "malloc."))
    threshold_is_fixed = true;
  recycler = calls;
  __atomic_store_n(&slow_from, PINDOWN_LARGE_BLOCK, __ATOMIC_RELEASE);
  return NULL;
}
