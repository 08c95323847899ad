/* The hit and the release, which <pindown/pindown.h> compiles into their callers. Use nothing here directly.
 *
 * This is their one definition: the library's exported functions are made of it too. docs/architecture.md
 * explains the structures and the memory orders. Programs carry this code, so any change to what it reads or
 * writes needs a new PINDOWN_INLINE_LAYOUT. A program that has another number than its library reads nothing
 * of a cache or a region, and calls the library for everything. */
#ifndef PINDOWN_INLINE_H
#define PINDOWN_INLINE_H

#if __INCLUDE_LEVEL__ > 0 && !defined(PINDOWN_NO_INLINE)
#pragma GCC system_header /* a program's own warnings are not for this code */
#endif

#include "pindown.h"

/* These sanitizers would see the inline half of a protocol, and not the library's. */
#if defined(__has_feature) && !defined(PINDOWN_NO_INLINE)
#if __has_feature(thread_sanitizer) || __has_feature(memory_sanitizer)
#define PINDOWN_NO_INLINE
#endif
#endif
#if defined(__SANITIZE_THREAD__) && !defined(PINDOWN_NO_INLINE)
#define PINDOWN_NO_INLINE
#endif

#ifdef __cplusplus
extern "C" {
#endif

struct pindown_space;

/* What the library exports for this code, whatever its layout. */

#define PINDOWN_INLINE_LAYOUT 1
extern const unsigned pindown_inline_layout;

/* These finish an acquire that the hit did not serve. `*region` is NULL, or a reference that the hit took. */
int pindown_inline_finish(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                          unsigned access, pindown_region** region);
int pindown_inline_finish_space(struct pindown_space* space, uint64_t guest, size_t length, unsigned access,
                                pindown_region** region);
/* Finishes a release that has been counted. */
void pindown_inline_report(pindown_cache* cache, pindown_region* region);

/* The layout. */

/* One thread's references to one region. Both numbers wrap. */
struct pindown_inline_count {
  uint32_t acquired;
  uint32_t released;
};

/* One thread's part of a cache. Only that thread writes it. */
struct __attribute__((__aligned__(128))) pindown_inline_thread {
  char* counts;   /* an array of pindown_inline_count, parallel to the entries */
  size_t covered; /* its size in bytes */
  uint64_t hits;
};

/* The page table has four levels. These are the bits of a key that each one leaves to the next. */
enum { PINDOWN_INLINE_1G = 30, PINDOWN_INLINE_2M = 21, PINDOWN_INLINE_16K = 14, PINDOWN_INLINE_4K = 12 };

/* A pindown_cache begins with this, and a pindown_space with a pointer to its cache. */
struct pindown_inline_cache {
  int32_t root[4096];   /* each is the offset of an entry, or if negative, the index of a node's start */
  const int32_t* nodes; /* the page table's lower levels lie before this address */
  char* entries;
  const uint64_t* counter; /* it moves when memory changes */
  uint64_t open_count;     /* the counter's value while a hit needs no other check */
  ptrdiff_t thread_word;   /* from the thread pointer to a word that has the offset of the thread's part */
  struct pindown_inline_thread threads[512];
};

/* A pindown_region is an entry: a word of state, with a word at the same index in each of these arrays. */
enum {
  PINDOWN_INLINE_ARRAY = 4096, /* words in each array */
  PINDOWN_INLINE_ENDS = 1 * PINDOWN_INLINE_ARRAY,
  PINDOWN_INLINE_IOVA_OFFSETS = 2 * PINDOWN_INLINE_ARRAY,
  PINDOWN_INLINE_HANDLES = 3 * PINDOWN_INLINE_ARRAY,
  PINDOWN_INLINE_KEYS = 4 * PINDOWN_INLINE_ARRAY
};

/* The low 31 bits of the state are the region's access. From the top come the pages that it serves. */
enum { PINDOWN_INLINE_HAS_IOVA = 31, PINDOWN_INLINE_PLAIN_RELEASE = 32, PINDOWN_INLINE_PAGES = 36 };
#define PINDOWN_INLINE_RIGHTS 31U
/* In place of an iova offset: the addresses are a guest's. No real offset is odd. */
#define PINDOWN_INLINE_IN_SPACE 1U

/* The code. None of these functions exists outside its callers. */

#define PINDOWN_INLINE extern __inline__ __attribute__((__gnu_inline__, __always_inline__))
#define PINDOWN_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define PINDOWN_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

/* The assembly keeps a compiler from using what it read on one thread after a coroutine has moved to another.
 */
PINDOWN_INLINE struct pindown_inline_thread* pindown_inline_own(struct pindown_inline_cache* cache) {
  size_t offset;
#if defined(__x86_64__)
  __asm__ __volatile__("mov{q %%fs:(%1), %0| %0, qword ptr fs:[%1]}"
                       : "=r"(offset)
                       : "r"(cache->thread_word));
#else
  const char* thread;
#if defined(__aarch64__)
  __asm__ __volatile__("mrs %0, tpidr_el0" : "=r"(thread));
#else
  thread = (const char*)__builtin_thread_pointer();
#endif
  offset = *(const size_t*)(thread + cache->thread_word);
#endif
  return (struct pindown_inline_thread*)((char*)cache->threads + offset);
}

/* The loads pair with the stores of ChangeTracker::drain, which come after the changed regions have ended. */
PINDOWN_INLINE int pindown_inline_unchanged(const struct pindown_inline_cache* cache) {
  return __atomic_load_n(__atomic_load_n(&cache->counter, __ATOMIC_ACQUIRE), __ATOMIC_ACQUIRE) ==
         __atomic_load_n(&cache->open_count, __ATOMIC_ACQUIRE);
}

/* Where the page table has these bytes. Each iova offset and mode has keys of its own, far from the others.
 */
PINDOWN_INLINE uint64_t pindown_inline_key(uint64_t address, uint64_t iova_offset, unsigned access) {
  return address + ((iova_offset + (access & ~PINDOWN_INLINE_RIGHTS)) * 0x9e3779b97f4a7c15 >> 36 << 14);
}

/* The offset of the entry that most likely serves the key. The loads pair with the stores of PageTable. */
PINDOWN_INLINE size_t pindown_inline_hint(const struct pindown_inline_cache* cache, uint64_t key) {
  ptrdiff_t hint = __atomic_load_n(&cache->root[(key >> PINDOWN_INLINE_1G) % 4096], __ATOMIC_ACQUIRE);
  if (PINDOWN_LIKELY(hint < 0)) {
    const int32_t* const nodes = cache->nodes;
    hint = __atomic_load_n(nodes + (key >> PINDOWN_INLINE_2M) % 512 + hint, __ATOMIC_ACQUIRE);
    if (PINDOWN_LIKELY(hint < 0))
      hint = __atomic_load_n(nodes + (key >> PINDOWN_INLINE_16K) % 128 + hint, __ATOMIC_ACQUIRE);
    if (PINDOWN_UNLIKELY(hint < 0))
      hint = __atomic_load_n(nodes + (key >> PINDOWN_INLINE_4K) % 4 + hint, __ATOMIC_ACQUIRE);
  }
  return (size_t)hint;
}

/* The compiler fence pairs with ReferenceCounts::barrier: either the thread that changes an entry sees the
 * count, or this thread's next load sees the changed entry. The store puts a holder's work before the unpin.
 */
PINDOWN_INLINE uint32_t pindown_inline_add_one(uint32_t* count) {
  const uint32_t before = *count;
  __atomic_store_n(count, before + 1, __ATOMIC_RELEASE);
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  return before;
}

PINDOWN_INLINE struct pindown_inline_count* pindown_inline_count_at(
    const struct pindown_inline_thread* thread, size_t offset) {
  return (struct pindown_inline_count*)(thread->counts + offset);
}

/* No entry serves a range that is empty or wraps, or rights that do not exist. The first load pairs with the
 * store of LookupEntry::open. */
PINDOWN_INLINE int pindown_inline_serves(const uint64_t* entry, uint64_t address, size_t length,
                                         uint64_t iova_offset, unsigned access) {
  const uint64_t state = __atomic_load_n(entry, __ATOMIC_ACQUIRE);
  const uint64_t room = __atomic_load_n(entry + PINDOWN_INLINE_ENDS, __ATOMIC_RELAXED) - address;
  const unsigned granted = (unsigned)state & (access | ~PINDOWN_INLINE_RIGHTS);
  if (PINDOWN_UNLIKELY(room > state >> PINDOWN_INLINE_PAGES << PINDOWN_INLINE_4K)) return 0;
  if (PINDOWN_UNLIKELY(length - 1 >= room) || PINDOWN_UNLIKELY(access >> PINDOWN_INLINE_HAS_IOVA)) return 0;
  if (iova_offset == 0) return granted == access;
  return granted == (access | 1U << PINDOWN_INLINE_HAS_IOVA) &&
         __atomic_load_n(entry + PINDOWN_INLINE_IOVA_OFFSETS, __ATOMIC_RELAXED) == iova_offset;
}

/* The hit. It counts a reference first and checks afterwards, since a region whose entry is still open cannot
 * then be unpinned. If it fails, `*counted` may still be a reference, which the caller must hand on.
 * One in 65,536 fails on purpose, so that the library notices references that would wrap the count. */
PINDOWN_INLINE int pindown_inline_hit(struct pindown_inline_cache* cache, uint64_t address, size_t length,
                                      uint64_t iova_offset, unsigned access, pindown_region** counted) {
  struct pindown_inline_thread* thread;
  size_t offset;
  char* entry;
  uint32_t acquired;
  if (PINDOWN_UNLIKELY(!pindown_inline_unchanged(cache))) return 0;
  offset = pindown_inline_hint(cache, pindown_inline_key(address, iova_offset, access));
  thread = pindown_inline_own(cache);
  if (PINDOWN_UNLIKELY(offset >= thread->covered)) return 0;
  acquired = pindown_inline_add_one(&pindown_inline_count_at(thread, offset)->acquired);
  entry = cache->entries + offset;
  if (!entry) __builtin_unreachable(); /* spares the caller's next calls their test for NULL */
  *counted = (pindown_region*)entry;
  if (PINDOWN_UNLIKELY((uint16_t)(acquired + 1) == 0) ||
      PINDOWN_UNLIKELY(!pindown_inline_serves((uint64_t*)entry, address, length, iova_offset, access)))
    return 0;
  __atomic_store_n(&thread->hits, thread->hits + 1, __ATOMIC_RELAXED);
  return 1;
}

/* Whether the entry lets a release go unreported. To read just that byte is quicker. */
PINDOWN_INLINE int pindown_inline_is_plain(const pindown_region* region) {
  const int byte = PINDOWN_INLINE_PLAIN_RELEASE / 8 ^ (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 7 : 0);
  return __atomic_load_n((const unsigned char*)region + byte, __ATOMIC_RELAXED) & 1;
}

/* The release. It fails, having done nothing, if the thread has no count for the region, or that is NULL.
 * If the thread has released more than it has acquired, the library looks whether that is one too many. */
PINDOWN_INLINE int pindown_inline_release(struct pindown_inline_cache* cache, pindown_region* region) {
  const struct pindown_inline_thread* const thread = pindown_inline_own(cache);
  const size_t offset = (uintptr_t)region - (uintptr_t)cache->entries;
  struct pindown_inline_count* count;
  if (PINDOWN_UNLIKELY(offset >= thread->covered)) return 0;
  if (!region) __builtin_unreachable(); /* no thread covers it */
  count = pindown_inline_count_at(thread, offset);
  if (PINDOWN_UNLIKELY((int32_t)(pindown_inline_add_one(&count->released) - count->acquired) >= 0) ||
      PINDOWN_UNLIKELY(!pindown_inline_is_plain(region)) ||
      PINDOWN_UNLIKELY(!pindown_inline_unchanged(cache)))
    pindown_inline_report((pindown_cache*)cache, region);
  return 1;
}

/* Whether this code may read the object. */
PINDOWN_INLINE int pindown_inline_may_read(const void* object) {
  return PINDOWN_LIKELY(pindown_inline_layout == PINDOWN_INLINE_LAYOUT) && PINDOWN_LIKELY(object);
}

/* The slow path gets a variable of its own, so that the caller's can stay in a register. */
PINDOWN_INLINE int pindown_inline_acquire(pindown_cache* cache, const void* addr, size_t length,
                                          uint64_t iova, unsigned access, pindown_region** region) {
  pindown_region *counted = 0, *result;
  const uint64_t iova_offset = iova - (uintptr_t)addr;
  int status;
  if (PINDOWN_UNLIKELY(!region)) return pindown_inline_finish(cache, addr, length, iova, access, 0);
  if (pindown_inline_may_read(cache) &&
      pindown_inline_hit((struct pindown_inline_cache*)cache, (uintptr_t)addr, length, iova_offset, access,
                         &counted))
    return *region = counted, 0;
  result = counted;
  status = pindown_inline_finish(cache, addr, length, iova, access, &result);
  return *region = result, status;
}

PINDOWN_INLINE int pindown_inline_space_acquire(struct pindown_space* space, uint64_t guest, size_t length,
                                                unsigned access, pindown_region** region) {
  pindown_region *counted = 0, *result;
  int status;
  if (PINDOWN_UNLIKELY(!region)) return pindown_inline_finish_space(space, guest, length, access, 0);
  if (pindown_inline_may_read(space) &&
      pindown_inline_hit((struct pindown_inline_cache*)*(pindown_cache**)space, guest, length,
                         PINDOWN_INLINE_IN_SPACE, access, &counted))
    return *region = counted, 0;
  result = counted;
  status = pindown_inline_finish_space(space, guest, length, access, &result);
  return *region = result, status;
}

/* The public calls. Each keeps its address, which is that of the library's function. */
#if !defined(PINDOWN_NO_INLINE)

/* GCC inlines these by itself when it optimises. Forced, it would refuse a caller with another target. */
#if defined(__clang__)
#define PINDOWN_INLINE_CALL PINDOWN_INLINE
#else
#define PINDOWN_INLINE_CALL extern __inline__ __attribute__((__gnu_inline__))
#endif

/* Hides from the compiler that this is the function being defined. */
#define PINDOWN_EXPORTED(function)              \
  __extension__({                               \
    __typeof__(&function) exported = &function; \
    __asm__ __volatile__("" : "+r"(exported));  \
    exported;                                   \
  })

PINDOWN_INLINE_CALL int pindown_acquire(pindown_cache* cache, const void* addr, size_t length,
                                        unsigned access, pindown_region** region) {
  return pindown_inline_acquire(cache, addr, length, (uintptr_t)addr, access, region);
}

PINDOWN_INLINE_CALL int pindown_acquire_iova(pindown_cache* cache, const void* addr, size_t length,
                                             uint64_t iova, unsigned access, pindown_region** region) {
  return pindown_inline_acquire(cache, addr, length, iova, access, region);
}

PINDOWN_INLINE_CALL void pindown_release(pindown_cache* cache, pindown_region* region) {
  if (!pindown_inline_may_read(cache) || !pindown_inline_release((struct pindown_inline_cache*)cache, region))
    PINDOWN_EXPORTED(pindown_release)(cache, region);
}

PINDOWN_INLINE_CALL void* pindown_region_handle(const pindown_region* region) {
  if (!pindown_inline_may_read(region)) return PINDOWN_EXPORTED(pindown_region_handle)(region);
  return ((void* const*)region)[PINDOWN_INLINE_HANDLES];
}

PINDOWN_INLINE_CALL uint32_t pindown_region_lkey(const pindown_region* region) {
  if (!pindown_inline_may_read(region)) return PINDOWN_EXPORTED(pindown_region_lkey)(region);
  return ((const uint32_t*)region)[2 * PINDOWN_INLINE_KEYS];
}

PINDOWN_INLINE_CALL uint32_t pindown_region_rkey(const pindown_region* region) {
  if (!pindown_inline_may_read(region)) return PINDOWN_EXPORTED(pindown_region_rkey)(region);
  return ((const uint32_t*)region)[2 * PINDOWN_INLINE_KEYS + 1];
}

#endif

#ifdef __cplusplus
}
#endif
#endif
