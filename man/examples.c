/* The examples of the manual pages. A call's page shows the first
 * function that makes the call, with the comment above it. */

#include <errno.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <liburing.h>
#include <pindown/space.h>
#include <pindown/uring.h>
#include <pindown/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>

/* These stand for the reader's own code. */
int send_and_wait(uint64_t address, size_t length, uint32_t lkey);
int send_a_copy(const void* data, size_t length);
int let_peer_read(uint64_t address, size_t length, uint32_t rkey);
int send_gathered(const struct iovec* buffers, pindown_region** held);
void start_send(pindown_region* region);
void* pack_key(uint32_t rkey);
void revoke_key(void* peers, const pindown_region* region,
                unsigned cause);
void free_packed_key(void* peers, const pindown_region* region);
void forget(uint64_t cookie);
void free_guest_memory(void* host);
int run_transfers(pindown_cache* cache);
int run_guest(pindown_space* space);
int run_with_monitor(pindown_monitor* monitor);

/* Run transfers with a cache over a protection domain. */
int with_cache(struct ibv_pd* pd) {
  pindown_backend backend = {.struct_size = sizeof(backend)};
  pindown_cache* cache = NULL;
  int status = pindown_verbs_backend(pd, &backend);
  if (status == 0)
    status = pindown_cache_create(&backend, NULL, &cache);
  if (status == 0) status = run_transfers(cache);
  if (status != 0) fprintf(stderr, "%s\n", pindown_last_error());
  pindown_cache_destroy(cache);
  return status;
}

/* Send a buffer, and hold its region until the send has completed. The
 * program `examples/rdma_write.cpp` does the like in C++. */
int send_buffer(pindown_cache* cache, void* data, size_t length) {
  pindown_region* region;
  int status = pindown_acquire(cache, data, length, 0, &region);
  if (status != 0) return status;
  status = send_and_wait((uintptr_t)data, length,
                         pindown_region_lkey(region));
  pindown_release(cache, region);
  return status;
}

/* Let a peer read one buffer, and nothing else. */
int expose(pindown_cache* cache, void* data, size_t length) {
  const uint64_t iova = (uintptr_t)data;
  pindown_region* region;
  int status = pindown_acquire_exact(
      cache, data, length, iova, PINDOWN_ACCESS_REMOTE_READ, &region);
  if (status != 0) return status;
  status = let_peer_read(iova, length, pindown_region_rkey(region));
  pindown_release(cache, region);
  return status;
}

/* Send a page that the device knows as address 0, and say if it has to
 * be registered. */
int send_page(pindown_cache* cache, void* page, size_t size) {
  pindown_region* region;
  int status = pindown_lookup_iova(cache, page, size, 0, 0, &region);
  if (status == -ENOENT) {
    puts("registering");
    status = pindown_acquire_iova(cache, page, size, 0, 0, &region);
  }
  if (status != 0) return status;
  status = send_and_wait(0, size, pindown_region_lkey(region));
  pindown_release(cache, region);
  return status;
}

/* Send the start of a dmabuf, which the device knows as address 0. */
int send_dmabuf(pindown_cache* cache, int fd, size_t length) {
  pindown_region* region;
  int status =
      pindown_acquire_dmabuf(cache, fd, 0, length, 0, 0, &region);
  if (status != 0) return status;
  status = send_and_wait(0, length, pindown_region_lkey(region));
  pindown_release(cache, region);
  return status;
}

/* Send a header and a body as one message. */
int send_both(pindown_cache* cache, const struct iovec parts[2]) {
  pindown_region* regions[2];
  int status = pindown_acquire_iov(cache, parts, 2, 0, regions);
  if (status != 0) return status;
  status = send_gathered(parts, regions);
  for (int i = 0; i < 2; ++i) pindown_release(cache, regions[i]);
  return status;
}

/* Send a small buffer in place if it is registered, and else copy it.
 */
int send_small(pindown_cache* cache, void* data, size_t length) {
  pindown_region* region;
  int status = pindown_lookup(cache, data, length, 0, &region);
  if (status == -ENOENT) return send_a_copy(data, length);
  if (status != 0) return status;
  status = send_and_wait((uintptr_t)data, length,
                         pindown_region_lkey(region));
  pindown_release(cache, region);
  return status;
}

/* Start another send from a held region, unless the caller must
 * acquire again. The send's completion releases the new reference. */
int send_again(pindown_cache* cache, pindown_region* region) {
  if (pindown_region_valid(cache, region) != 1) return -ESTALE;
  int status = pindown_hold(cache, region);
  if (status == 0) start_send(region);
  return status;
}

/* Print what was registered for a held region. */
void describe(const pindown_region* region) {
  printf("%zu bytes at %p\n", pindown_region_length(region),
         pindown_region_addr(region));
  printf("device address %#" PRIx64 ", rights %#x\n",
         pindown_region_iova(region), pindown_region_access(region));
  printf("handle %p\n", pindown_region_handle(region));
  if (pindown_region_memory(region) != PINDOWN_MEMORY_HOST)
    puts("in device memory");
  if (!pindown_region_kept(region)) puts("for one use");
}

/* Send a buffer over the second of two devices. The program
 * `examples/multi_rail.cpp` stripes messages over both, in C++. */
int send_on_second(const pindown_backend* const rails[2], void* data,
                   size_t length) {
  pindown_cache* cache;
  int status = pindown_cache_create_domains(rails, 2, NULL, &cache);
  if (status != 0) return status;
  pindown_region* region;
  pindown_key key;
  status = pindown_acquire(cache, data, length, 0, &region);
  if (status == 0) status = pindown_region_key(cache, region, 1, &key);
  if (status == 0)
    status = send_and_wait((uintptr_t)data, length, key.lkey);
  pindown_release(cache, region);
  pindown_cache_destroy(cache);
  return status;
}

/* Pack a region's key once, whichever thread comes first. */
void* packed_key(pindown_cache* cache, pindown_region* region) {
  if (pindown_region_data(region) == NULL) {
    void* packed = pack_key(pindown_region_rkey(region));
    if (pindown_region_set_data(cache, region, packed) != 0)
      free(packed);
  }
  return pindown_region_data(region);
}

/* Take a key back from the peers when its region ends. The program
 * `examples/multi_rail.cpp` does that in C++. */
int listen_for_ends(pindown_cache* cache, void* peers) {
  const pindown_listener listener = {.struct_size = sizeof(listener),
                                     .context = peers,
                                     .ended = revoke_key,
                                     .unpinning = free_packed_key};
  return pindown_cache_listen(cache, &listener);
}

/* Make the cached keys of one buffer useless to peers, or with NULL
 * those of all. Held regions keep theirs until the release. */
int withdraw(pindown_cache* cache, void* data, size_t length) {
  if (data == NULL) return pindown_flush_all(cache);
  return pindown_flush(cache, data, length);
}

/* Register a System V segment so that its region stays cached. */
int acquire_segment(pindown_cache* cache, void* segment, size_t length,
                    pindown_region** region) {
  int status = pindown_keep_shared(cache, segment, length);
  if (status != 0) return status;
  return pindown_acquire(cache, segment, length, 0, region);
}

/* Register memory outside the cache, and take room from the cache if
 * that is needed. */
struct ibv_mr* register_queue(pindown_cache* cache, struct ibv_pd* pd,
                              void* queue, size_t length) {
  for (;;) {
    struct ibv_mr* mr = ibv_reg_mr(pd, queue, length, 0);
    if (mr != NULL || errno != ENOMEM) return mr;
    if (pindown_evict(cache) != 0) return NULL;
  }
}

/* Unpin memory as soon as the program has unmapped it. */
int keep_tidy(pindown_cache* cache) {
  struct pollfd ready = {.events = POLLIN};
  int status = pindown_cache_fd(cache, &ready.fd);
  while (status == 0 && poll(&ready, 1, -1) == 1)
    status = pindown_progress(cache);
  return status;
}

/* Print how well one cache works. */
void print_cache(pindown_cache* cache) {
  pindown_stats stats = {.struct_size = sizeof(stats)};
  if (pindown_cache_stats(cache, &stats) != 0) return;
  printf("pindown %s, monitor %s: %" PRIu64 " hits\n",
         pindown_version(), pindown_monitor_name(stats.monitor),
         stats.hits);
  if (pindown_doubt() != NULL)
    printf("the hooks cannot see %s\n", pindown_doubt());
}

/* Learn whether freed blocks are kept. */
void print_recycling(void) {
  if (pindown_recycle() != 0)
    printf("not recycling: %s\n", pindown_last_error());
}

/* Print the process's misses, and why registrations were not kept. */
void print_process(void) {
  pindown_stats stats = {.struct_size = sizeof(stats)};
  if (pindown_process_stats(&stats) == 0)
    printf("%" PRIu64 " misses\n", stats.misses);
  pindown_uncached why[32];
  const int count = pindown_process_uncached(why, 32);
  for (int i = 0; i < count; ++i)
    printf("%" PRIu64 ": %s\n", why[i].count, why[i].reason);
}

/* Print the budget that a text such as "512M" or "auto" stands for. */
int print_budget(const char* text) {
  pindown_options options = {.struct_size = sizeof(options)};
  int status =
      pindown_options_set(&options, "PINDOWN_MAX_BYTES", text);
  if (status == 0) status = pindown_options_resolve(&options);
  if (status == 0) printf("%" PRIu64 " bytes\n", options.max_bytes);
  return status;
}

/* Run a guest whose memory begins at guest address 0. The program
 * `examples/hypervisor.cpp` does that in C++. */
int with_guest(const pindown_backend* backend, void* memory,
               size_t size) {
  pindown_space* space;
  int status = pindown_space_create(backend, NULL, &space);
  if (status == 0)
    status = pindown_space_add_slot(space, 0, memory, size);
  if (status == 0) status = run_guest(space);
  pindown_space_destroy(space);
  return status;
}

/* Send a guest's buffer by its guest address. The program
 * `examples/hypervisor.cpp` does the like in C++. */
int send_for_guest(pindown_space* space, uint64_t guest,
                   size_t length) {
  pindown_region* region;
  int status = pindown_space_acquire(space, guest, length, 0, &region);
  if (status != 0) return status;
  status = send_and_wait(guest, length, pindown_region_lkey(region));
  pindown_release(pindown_space_cache(space), region);
  return status;
}

/* Let a peer read one buffer of a guest, and nothing else. */
int expose_for_guest(pindown_space* space, uint64_t guest,
                     size_t length) {
  pindown_region* region;
  int status = pindown_space_acquire_exact(
      space, guest, length, PINDOWN_ACCESS_REMOTE_READ, &region);
  if (status != 0) return status;
  status = let_peer_read(guest, length, pindown_region_rkey(region));
  pindown_release(pindown_space_cache(space), region);
  return status;
}

/* Plug shared memory into a guest, but only if it can stay cached. */
int plug_shared(pindown_space* space, uint64_t guest, void* memory,
                size_t size) {
  int status = pindown_space_add_slot(space, guest, memory, size);
  if (status != 0) return status;
  status = pindown_space_keep_shared(space, guest);
  if (status != 0) pindown_space_remove_slot(space, guest);
  return status;
}

/* Unplug a slot, and free its memory once no device can reach it. */
int unplug(pindown_space* space, uint64_t guest) {
  void* host;
  int status = pindown_space_translate(space, guest, 1, &host);
  if (status != 0) return status;
  return pindown_space_drain_slot(space, guest, free_guest_memory,
                                  host);
}

/* Unpin a page that the guest has given to its balloon. */
int inflate_balloon(pindown_space* space, uint64_t frame) {
  return pindown_space_flush(space, frame * 4096, 4096);
}

/* Run a cache of your own with a monitor. */
int with_monitor(void) {
  static uint64_t counter;
  pindown_monitor* monitor;
  int status = pindown_monitor_create(&counter, NULL, &monitor);
  if (status == 0) status = run_with_monitor(monitor);
  pindown_monitor_destroy(monitor);
  return status;
}

/* Watch a buffer and then register it, for an entry of your cache. */
struct ibv_mr* add_entry(pindown_monitor* monitor, struct ibv_pd* pd,
                         void* data, size_t length, uint64_t cookie,
                         int* may_keep) {
  *may_keep =
      pindown_monitor_watch(monitor, data, length, cookie) == 0;
  struct ibv_mr* mr = ibv_reg_mr(pd, data, length, 0);
  if (mr == NULL && *may_keep)
    pindown_monitor_unwatch(monitor, cookie);
  return mr;
}

/* Drop the entries of your cache as their memory changes. The program
 * `examples/event_loop.cpp` does that with epoll, in C++. */
int follow_changes(pindown_monitor* monitor) {
  struct pollfd ready = {.events = POLLIN};
  int status = pindown_monitor_fd(monitor, &ready.fd);
  while (status >= 0 && poll(&ready, 1, -1) == 1) {
    pindown_notification changes[16];
    status = pindown_monitor_get(monitor, changes, 16);
    for (int i = 0; i < status; ++i) forget(changes[i].cookie);
  }
  return status;
}

/* Watch a buffer that may be a mapped file, and note whether each use
 * needs a probe. */
int watch_any(pindown_monitor* monitor, void* data, size_t length,
              uint64_t cookie, int* is_file) {
  int status =
      pindown_monitor_watch_shared(monitor, data, length, cookie);
  *is_file = status == 1;
  return status < 0 ? status : 0;
}

/* Bring the counter up to date for a buffer, before you read it. */
int before_use(pindown_monitor* monitor, void* data, size_t length,
               int is_file) {
  unsigned kind;
  int status = pindown_monitor_get_kind(monitor, &kind);
  if (status != 0) return status;
  if (is_file || kind == PINDOWN_MONITOR_STRICT ||
      kind == PINDOWN_MONITOR_UFFD)
    return pindown_monitor_probe(monitor, data, length);
  return 0;
}

/* Tell whether anything may have changed since the count was `last`.
 */
int has_changed(pindown_monitor* monitor, const void* data,
                size_t length, uint64_t last) {
  return pindown_monitor_count(monitor, data, length) != last;
}

/* Run transfers with a cache over a ring's fixed buffers. */
int with_ring(struct io_uring* ring) {
  pindown_backend backend = {.struct_size = sizeof(backend)};
  pindown_cache* cache = NULL;
  pindown_uring* uring;
  int status = pindown_uring_create(ring, 0, &uring);
  if (status == 0) status = pindown_uring_backend(uring, &backend);
  if (status == 0)
    status = pindown_cache_create(&backend, NULL, &cache);
  if (status == 0) status = run_transfers(cache);
  pindown_cache_destroy(cache);
  pindown_uring_destroy(uring);
  return status;
}

/* Wrap a built-in backend, and keep its flags and limits. Your
 * callback goes on to the one in `inner`. */
int wrap(pindown_backend* backend, pindown_backend* inner,
         const pindown_backend* yours) {
  const int status = pindown_backend_expand(backend);
  *inner = *backend;
  backend->pin_region = yours->pin_region;
  return status;
}

/* Start a write from a buffer whose region you hold. */
int start_write(pindown_uring* uring, pindown_region* region, int fd,
                void* data, unsigned length) {
  struct io_uring* ring = pindown_uring_ring(uring);
  struct io_uring_sqe* sqe = io_uring_get_sqe(ring);
  if (sqe == NULL) return -EBUSY;
  io_uring_prep_write_fixed(sqe, fd, data, length, 0,
                            pindown_region_lkey(region));
  return io_uring_submit(ring);
}

/* Create a cache over a backend of your own that calls ibv_reg_mr, and
 * warn if it will keep nothing. */
int create_own(pindown_backend backend, pindown_cache** cache) {
  const char* reason = pindown_verbs_why_not_keep(NULL);
  if (reason != NULL) fprintf(stderr, "no caching: %s\n", reason);
  backend.why_not_keep = pindown_verbs_why_not_keep;
  return pindown_cache_create(&backend, NULL, cache);
}

/* Keep a buffer registered and watched while the program runs. The
 * program `examples/event_loop.cpp` does that in C++. */
int with_watched_mr(struct ibv_pd* pd, void* data, size_t length) {
  static uint64_t counter;
  pindown_monitor* monitor;
  int status = pindown_verbs_monitor_create(pd->context, &counter,
                                            NULL, &monitor);
  if (status != 0) return status;
  struct ibv_mr* mr;
  status = pindown_reg_mr(pd, data, length, (uintptr_t)data, 0,
                          PINDOWN_REG_WATCH, &mr);
  if (status == 0) {
    run_with_monitor(monitor);
    status = pindown_dereg_mr(mr);
  }
  pindown_monitor_destroy(monitor);
  return status;
}
