// The entry points of <pindown/pindown.h> that are about one held region.
#include "api/handles.hpp"

using namespace pindown::detail;

namespace {

RegionSpec spec_of(const pindown_region* region) {
  return region != nullptr ? unwrap(region)->region().spec() : RegionSpec{};
}

Region& checked(pindown_region* region) {
  require(region, "the region");
  return unwrap(region)->region();
}

}  // namespace

void* pindown_region_handle(const pindown_region* region) {
  return region != nullptr ? unwrap(region)->handle() : nullptr;
}

uint32_t pindown_region_lkey(const pindown_region* region) {
  return region != nullptr ? unwrap(region)->keys().lkey : 0;
}

uint32_t pindown_region_rkey(const pindown_region* region) {
  return region != nullptr ? unwrap(region)->keys().rkey : 0;
}

void* pindown_region_addr(const pindown_region* region) {
  return pindown_region_memory(region) != PINDOWN_MEMORY_DMABUF ? spec_of(region).bytes.pointer() : nullptr;
}

size_t pindown_region_length(const pindown_region* region) { return spec_of(region).bytes.size(); }

uint64_t pindown_region_iova(const pindown_region* region) {
  return spec_of(region).bytes.begin + spec_of(region).iova_offset;
}

unsigned pindown_region_access(const pindown_region* region) { return spec_of(region).access; }

unsigned pindown_region_memory(const pindown_region* region) {
  const DeviceMemory* device = region != nullptr ? unwrap(region)->region().device() : nullptr;
  return device != nullptr ? device->kind() : PINDOWN_MEMORY_HOST;
}

int pindown_region_kept(const pindown_region* region) {
  return region != nullptr && unwrap(region)->region().has(Region::kWasKept) ? 1 : 0;
}

int pindown_region_valid(pindown_cache* cache, pindown_region* region) {
  return c_boundary([&] { return checked(cache).valid(checked(region)) ? 1 : 0; });
}

int pindown_hold(pindown_cache* cache, pindown_region* region) {
  if (cache != nullptr && region != nullptr) [[likely]] {
    unwrap(cache)->hold(*unwrap(region));
    return 0;
  }
  return c_boundary([&] { checked(cache), checked(region); });
}

void* pindown_region_data(const pindown_region* region) {
  const RegionExtras* extras = region != nullptr ? unwrap(region)->region().extras.load() : nullptr;
  return extras != nullptr ? extras->callers_data.load() : nullptr;
}

int pindown_region_set_data(pindown_cache* cache, pindown_region* region, void* data) {
  return c_boundary([&] {
    require(data, "the data");
    void* none = nullptr;
    if (!checked(cache).extras_of(checked(region)).callers_data.compare_exchange_strong(none, data))
      fail(EEXIST, "the region has data already");
  });
}

int pindown_region_key(pindown_cache* cache, pindown_region* region, unsigned domain, pindown_key* key) {
  if (region != nullptr && key != nullptr && Domains::find(unwrap(region)->region(), domain, *key)) [[likely]]
    return 0;
  return c_boundary([&] {
    require(key, "the pointer for the result");
    *key = {};
    if (cache == nullptr && region != nullptr) fail(ENOENT, "the region has no key in domain ", domain);
    *key = checked(cache).make_key(checked(region), domain);
  });
}
