// The entry points of <pindown/pindown.h> that are about a cache.
#include <sys/uio.h>

#include "api/handles.hpp"
#include "base/chores.hpp"
#include "base/sized_struct.hpp"
#include "config/settings.hpp"
#include "device/callers_dmabuf.hpp"
#include "rcache/registry.hpp"
#include "recycle/recycling.hpp"
#include "transport/built_in.hpp"

using namespace pindown::detail;

namespace {

int acquire_request(pindown_cache* cache, Request request, pindown_region** region) {
  return c_boundary([&] {
    pindown_region*& result = result_slot(region);
    result = checked(cache).acquire(request);
  });
}

// A miss is no exception, so it throws none.
int look_up(pindown_cache* cache, const Transfer& transfer, pindown_region** region) {
  if (cache != nullptr && region != nullptr) {
    *region = nullptr;
    if (pindown_inline_hit(unwrap(cache), transfer.address, transfer.length, transfer.iova_offset,
                           transfer.access, region) != 0 ||
        unwrap(cache)->finish_hit(*region, transfer))
      return 0;
  }
  return c_boundary([&] {
    pindown_region*& result = result_slot(region);
    result = checked(cache).look_up({transfer});
    return result != nullptr ? 0 : (set_last_error("no region serves these bytes"), -ENOENT);
  });
}

}  // namespace

const unsigned pindown_inline_layout = PINDOWN_INLINE_LAYOUT;

int pindown_inline_finish(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                          unsigned access, pindown_region** region) {
  const auto address = reinterpret_cast<uintptr_t>(addr);
  const Transfer transfer{address, length, iova - address, access};
  if (cache != nullptr && region != nullptr && unwrap(cache)->finish_hit(*region, transfer)) return 0;
  return acquire_request(cache, {transfer}, region);
}

void pindown_inline_report(pindown_cache* cache, pindown_region* region) {
  unwrap(cache)->report_release(unwrap(region)->region());
}

int pindown_acquire(pindown_cache* cache, const void* addr, size_t length, unsigned access,
                    pindown_region** region) {
  return pindown_inline_acquire(cache, addr, length, reinterpret_cast<uintptr_t>(addr), access, region);
}

int pindown_acquire_iova(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                         unsigned access, pindown_region** region) {
  return pindown_inline_acquire(cache, addr, length, iova, access, region);
}

int pindown_acquire_exact(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                          unsigned access, pindown_region** region) {
  const auto address = reinterpret_cast<uintptr_t>(addr);
  return acquire_request(cache, {{address, length, iova - address, access}, true}, region);
}

int pindown_acquire_dmabuf(pindown_cache* cache, int fd, uint64_t offset, size_t length, uint64_t iova,
                           unsigned access, pindown_region** region) {
  return c_boundary([&] {
    pindown_region*& result = result_slot(region);
    const CallersDmabuf dmabuf(fd);
    const uintptr_t address = dmabuf.addresses_of(offset, length).begin;
    if ((iova - offset) % page_size() != 0)
      fail(EINVAL, "the iova and the dmabuf's offset have different page offsets");
    result =
        checked(cache).acquire({{address, length, iova - address, access}, false, kAllAddresses, &dmabuf});
  });
}

int pindown_acquire_iov(pindown_cache* cache, const iovec* buffers, size_t count, unsigned access,
                        pindown_region** regions) {
  if (regions != nullptr) std::fill_n(regions, count, nullptr);
  if (cache == nullptr || (count != 0 && (buffers == nullptr || regions == nullptr)))
    return c_boundary(
        [] { fail(EINVAL, "the cache, the array of buffers or the array of regions is NULL"); });
  for (size_t i = 0; i < count; ++i) {
    const iovec& buffer = buffers[i];
    const int status = buffer.iov_len != 0
                           ? pindown_acquire(cache, buffer.iov_base, buffer.iov_len, access, &regions[i])
                           : 0;
    if (status == 0) continue;
    c_boundary([&] { fail(-status, "buffer ", i, ": ", last_error()); });
    for (pindown_region*& held : std::span(regions, i)) pindown_release(cache, std::exchange(held, nullptr));
    return status;
  }
  return 0;
}

int pindown_lookup(pindown_cache* cache, const void* addr, size_t length, unsigned access,
                   pindown_region** region) {
  return look_up(cache, {reinterpret_cast<uintptr_t>(addr), length, 0, access}, region);
}

int pindown_lookup_iova(pindown_cache* cache, const void* addr, size_t length, uint64_t iova, unsigned access,
                        pindown_region** region) {
  const auto address = reinterpret_cast<uintptr_t>(addr);
  return look_up(cache, {address, length, iova - address, access}, region);
}

void pindown_release(pindown_cache* cache, pindown_region* region) {
  if (cache != nullptr && region != nullptr) [[likely]]
    unwrap(cache)->release(*unwrap(region));
}

int pindown_cache_create(const pindown_backend* backend, const pindown_options* options,
                         pindown_cache** cache) {
  return pindown_cache_create_domains(&backend, 1, options, cache);
}

int pindown_cache_create_domains(const pindown_backend* const* backends, size_t count,
                                 const pindown_options* options, pindown_cache** cache) {
  return c_boundary([&] {
    pindown_cache*& result = result_slot(cache);
    require(backends, "the array of backends");
    if (count == 0 || count > PINDOWN_MAX_DOMAINS)
      fail(EINVAL, "a cache has from 1 to ", PINDOWN_MAX_DOMAINS, " domains, not ", count);
    std::vector<pindown_backend> callbacks;
    for (const pindown_backend* backend : std::span(backends, count))
      callbacks.push_back(read_sized(backend, "pindown_backend", offsetof(pindown_backend, keys)));
    result = reinterpret_cast<pindown_cache*>(
        static_cast<pindown_inline_cache*>(Cache::create(callbacks, options)));
  });
}

int pindown_backend_expand(pindown_backend* backend) {
  return c_boundary([&] {
    pindown_backend expanded = read_sized(backend, "pindown_backend", offsetof(pindown_backend, keys));
    expand_built_in(expanded);
    write_sized(expanded, backend, "pindown_backend");
  });
}

int pindown_cache_listen(pindown_cache* cache, const pindown_listener* listener) {
  return c_boundary([&] { checked(cache).listen(read_sized(listener, "pindown_listener")); });
}

void pindown_cache_destroy(pindown_cache* cache) {
  if (cache != nullptr) unwrap(cache)->destroy();
}

int pindown_flush(pindown_cache* cache, const void* addr, size_t length) {
  return c_boundary([&] { checked(cache).flush(checked_pages(addr, length)); });
}

int pindown_flush_all(pindown_cache* cache) {
  return c_boundary([&] { checked(cache).flush(kAllAddresses); });
}

int pindown_keep_shared(pindown_cache* cache, const void* addr, size_t length) {
  return c_boundary([&] { checked(cache).accept_promise(checked_pages(addr, length)); });
}

int pindown_evict(pindown_cache* cache) {
  return c_boundary([&] {
    if (!checked(cache).evict_one()) fail(ENOENT, "no region is idle");
  });
}

int pindown_progress(pindown_cache* cache) {
  return c_boundary([&] { checked(cache).progress(); });
}

int pindown_cache_fd(pindown_cache* cache, int* fd) {
  return c_boundary([&] {
    require(fd, "the pointer for the result");
    *fd = checked(cache).descriptor();
  });
}

int pindown_cache_stats(pindown_cache* cache, pindown_stats* stats) {
  return c_boundary([&] { write_sized(checked(cache).current_stats(), stats, "pindown_stats"); });
}

int pindown_process_stats(pindown_stats* stats) {
  return c_boundary([&] { write_sized(process_stats(), stats, "pindown_stats"); });
}

int pindown_process_uncached(pindown_uncached* reasons, size_t capacity) {
  return c_boundary([&] {
    require(reasons, "the array of reasons");
    return static_cast<int>(process_uncached().read({reasons, capacity}));
  });
}

void pindown_private_observe_1(const pindown_observer* observer) { process_observer = observer; }

void pindown_private_chore_1(void* owner, void (*work)(void* owner)) {
  work != nullptr ? Chores::start(owner, work) : Chores::end(owner);
}

void pindown_private_pause_chores_1(bool is_paused) { Chores::pause(is_paused); }

void pindown_private_figures_1(pindown_figures* figures) { *figures = process_figures(); }

int pindown_options_set(pindown_options* options, const char* name, const char* value) {
  return c_boundary([&] {
    require(name, "the name");
    require(value, "the value");
    pindown_options changed = read_sized(options, "pindown_options");
    apply_setting(changed, name, value);
    write_sized(changed, options, "pindown_options");
  });
}

int pindown_options_resolve(pindown_options* options) {
  return c_boundary([&] {
    require(options, "pindown_options");
    pindown_options settings = read_settings(options);
    const Amount limits = CacheBudget(settings, {}).configured();
    settings.max_bytes = limits.bytes;
    settings.max_regions = limits.regions;
    write_sized(settings, options, "pindown_options");
  });
}

int pindown_recycle() {
  return c_boundary([] {
    const char* obstacle = start_recycling();
    if (obstacle == nullptr) return 0;
    set_last_error(obstacle);  // it is usual, so it throws nothing
    return -EOPNOTSUPP;
  });
}

const char* pindown_last_error() { return last_error(); }

const char* pindown_doubt() { return process_doubt(); }

const char* pindown_monitor_name(unsigned kind) { return monitor_name(kind); }

const char* pindown_version() { return PINDOWN_VERSION; }
