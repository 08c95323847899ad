// The entry points of <pindown/pindown.h>.
#include "base/sized_struct.hpp"
#include "rcache/handles.hpp"
#include "rcache/registry.hpp"
#include "rcache/settings.hpp"

using namespace pindown::detail;

namespace {

int acquire_request(pindown_cache* cache, const Request& request, pindown_region** region) {
  return c_boundary([&] {
    pindown_region*& result = result_slot(region);
    result = checked(cache).acquire(request);
  });
}

// `*region` is a reference that the fast path took and could not use.
[[gnu::noinline]] int acquire_slowly(pindown_cache* cache, const void* addr, size_t length, unsigned access,
                                     pindown_region** region, uint64_t iova_offset) {
  if (cache != nullptr && region != nullptr) pindown_release(cache, *region);
  return acquire_request(cache, {{reinterpret_cast<uintptr_t>(addr), length, iova_offset, access}}, region);
}

// The other bad arguments need no checks here: no region serves them.
[[gnu::always_inline]] inline int acquire(pindown_cache* cache, const void* addr, size_t length,
                                          uint64_t iova_offset, unsigned access, pindown_region** region) {
  if (cache != nullptr && region != nullptr) [[likely]] {
    if (unwrap(cache)->hit({reinterpret_cast<uintptr_t>(addr), length, iova_offset, access}, *region))
        [[likely]]
      return 0;
  }
  return acquire_slowly(cache, addr, length, access, region, iova_offset);
}

RegionSpec spec_of(const pindown_region* region) {
  return region != nullptr ? unwrap(region)->region().spec() : RegionSpec{};
}

}  // namespace

int pindown_acquire(pindown_cache* cache, const void* addr, size_t length, unsigned access,
                    pindown_region** region) {
  return acquire(cache, addr, length, 0, access, region);
}

int pindown_acquire_iova(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                         unsigned access, pindown_region** region) {
  return acquire(cache, addr, length, iova - reinterpret_cast<uintptr_t>(addr), access, region);
}

int pindown_acquire_exact(pindown_cache* cache, const void* addr, size_t length, uint64_t iova,
                          unsigned access, pindown_region** region) {
  const auto address = reinterpret_cast<uintptr_t>(addr);
  return acquire_request(cache, {{address, length, iova - address, access}, true}, region);
}

void pindown_release(pindown_cache* cache, pindown_region* region) {
  if (cache != nullptr && region != nullptr) [[likely]]
    unwrap(cache)->release(*unwrap(region));
}

void* pindown_region_handle(const pindown_region* region) {
  return region != nullptr ? unwrap(region)->handle() : nullptr;
}

uint32_t pindown_region_lkey(const pindown_region* region) {
  return region != nullptr ? unwrap(region)->keys().lkey : 0;
}

uint32_t pindown_region_rkey(const pindown_region* region) {
  return region != nullptr ? unwrap(region)->keys().rkey : 0;
}

void* pindown_region_addr(const pindown_region* region) { return spec_of(region).bytes.pointer(); }

size_t pindown_region_length(const pindown_region* region) { return spec_of(region).bytes.size(); }

uint64_t pindown_region_iova(const pindown_region* region) {
  return spec_of(region).bytes.begin + spec_of(region).iova_offset;
}

unsigned pindown_region_access(const pindown_region* region) { return spec_of(region).access; }

int pindown_cache_create(const pindown_backend* backend, const pindown_options* options,
                         pindown_cache** cache) {
  return c_boundary([&] {
    pindown_cache*& result = result_slot(cache);
    const auto callbacks = read_sized(backend, "pindown_backend", offsetof(pindown_backend, keys));
    result = reinterpret_cast<pindown_cache*>(Cache::create(callbacks, read_settings(options)));
  });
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

const char* pindown_last_error() { return last_error(); }

const char* pindown_monitor_name(unsigned kind) { return monitor_name(kind); }

const char* pindown_version() { return PINDOWN_VERSION; }
