// UCX's ucs_rcache, of any version from 1.13, over a pindown_backend. For comparisons.
#pragma once

#include <unistd.h>

#include <ucp/api/ucp_version.h>
extern "C" {
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
}

#include <pindown/pindown.h>

#include <stdexcept>

namespace pindown::check {

class UcxCache {
 public:
  struct Region {
    ucs_rcache_region_t super;
    void* handle;
  };
  struct Ref {
    ucs_rcache_t* cache;
    Region* acquire(void* address, size_t length) const {
      ucs_rcache_region_t* region;
#if UCP_API_MINOR >= 17
      const ucs_status_t status =
          ucs_rcache_get(cache, address, length, kPage, kProtection, nullptr, &region);
#else
      const ucs_status_t status = ucs_rcache_get(cache, address, length, kProtection, nullptr, &region);
#endif
      if (status != UCS_OK) [[unlikely]]
        fail("ucs_rcache_get failed");
      return reinterpret_cast<Region*>(region);
    }
    void release(Region* region) const { ucs_rcache_region_put(cache, &region->super); }
  };

  UcxCache(const pindown_backend& backend, uint64_t max_bytes, uint64_t max_regions) : backend_(backend) {
    ops_.mem_reg = [](void* context, ucs_rcache_t*, void*, ucs_rcache_region_t* region, uint16_t) {
      const auto& with = *static_cast<pindown_backend*>(context);
      const uintptr_t start = region->super.start;
      const int error =
          with.pin(with.context, reinterpret_cast<void*>(start), region->super.end - start, start,
                   PINDOWN_ACCESS_LOCAL_WRITE, &reinterpret_cast<Region*>(region)->handle);
      return error == 0 ? UCS_OK : UCS_ERR_IO_ERROR;
    };
    ops_.mem_dereg = [](void* context, ucs_rcache_t*, ucs_rcache_region_t* region) {
      const auto& with = *static_cast<pindown_backend*>(context);
      with.unpin(with.context, reinterpret_cast<Region*>(region)->handle);
    };
    ops_.dump_region = [](void*, ucs_rcache_t*, ucs_rcache_region_t*, char* text, size_t) { *text = 0; };
    ucs_rcache_params_t parameters{};
#if UCP_API_MINOR >= 18
    ops_.merge = [](void*, ucs_rcache_t*, void*, ucs_rcache_region_t*) {};
#endif
#if UCP_API_MINOR < 17
    parameters.alignment = parameters.max_alignment = kPage;
#endif
    parameters.region_struct_size = sizeof(Region);
    parameters.ucm_events = UCM_EVENT_VM_UNMAPPED;
    parameters.ucm_event_priority = 1000;
    parameters.ops = &ops_;
    parameters.context = &backend_;
    parameters.max_regions = max_regions;
    parameters.max_size = max_bytes;
    parameters.max_unreleased = SIZE_MAX;
    if (ucs_rcache_create(&parameters, "peer", nullptr, &cache_) != UCS_OK) fail("ucs_rcache_create failed");
  }
  UcxCache(const UcxCache&) = delete;
  UcxCache& operator=(const UcxCache&) = delete;
  ~UcxCache() { ucs_rcache_destroy(cache_); }

  [[nodiscard]] Ref ref() const { return {cache_}; }

 private:
  static constexpr int kProtection = PROT_READ | PROT_WRITE;
  static inline const size_t kPage = getpagesize();

  [[noreturn, gnu::noinline]] static void fail(const char* what) { throw std::runtime_error(what); }

  pindown_backend backend_;
  ucs_rcache_ops_t ops_{};
  ucs_rcache_t* cache_ = nullptr;
};

}  // namespace pindown::check
