// All that we know of UCX's private structures, from 1.13 to 1.22. Its installed headers leave them out.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

extern "C" {
#include <uct/api/uct.h>
}

namespace pindown::ucx {

struct Md;

// mem_reg takes plain flags in 1.13, and this from 1.14.
struct RegParams {
  static constexpr uint64_t kFlags = 1, kDmabufFd = 2, kDmabufOffset = 4, kMemoryType = 8;
  uint64_t field_mask;
  uint64_t flags;
  int dmabuf_fd;
  size_t dmabuf_offset;
  int memory_type;  // 0 is the host's
};
inline bool takes_reg_params(unsigned minor) { return minor >= 14; }
inline constexpr unsigned kSymmetricRkey = 1 << 10;

struct DeregParams {
  static constexpr uint64_t kMemh = 1, kFlags = 2, kCompletion = 4;
  static constexpr unsigned kInvalidate = 1;
  uint64_t field_mask;
  unsigned flags;
  void* memh;
  uct_completion_t* completion;

  [[nodiscard]] void* handle() const { return (field_mask & kMemh) != 0 ? memh : nullptr; }
  [[nodiscard]] bool invalidates() const { return (field_mask & kFlags) != 0 && (flags & kInvalidate) != 0; }
};
// From 1.16, UCP's completion is on its stack, and must have come when mem_dereg returns.
inline bool completions_may_wait(unsigned minor) { return minor <= 15; }

struct MdOps {
  void (*close)(Md*);
  ucs_status_t (*query)(Md*, void* attributes);
  std::array<void*, 3> allocate_free_advise;
  ucs_status_t (*mem_reg)(Md*, void* address, size_t length, uintptr_t flags_or_params, void** memh);
  ucs_status_t (*mem_dereg)(Md*, const DeregParams*);
  std::array<void*, 6> rest;  // as many as any version has, ib's own entry included
};

struct Component;
struct Md {
  MdOps* ops;
  Component* component;
};

struct Component {
  std::array<char, 16> name;
  ucs_status_t (*query_md_resources)(Component*, uct_md_resource_desc_t** resources, unsigned* count);
  ucs_status_t (*md_open)(Component*, const char* name, const void* config, Md** md);
  std::array<const void*, 32> rest;

  // For a component of our own, which has no transports and no settings.
  void fill_in_rest(unsigned minor) {
    static constexpr std::array<void*, 32> kNoSettings{};
    const size_t md_config = minor >= 16 ? 5 : 4;    // after the connection and key functions
    const size_t config_size = minor >= 15 ? 7 : 6;  // name, prefix, table, size, list and then flags
    const size_t transports = md_config + 2 * config_size;
    for (const size_t config : {md_config, md_config + config_size}) {
      rest.at(config) = "pindown";
      rest.at(config + 1) = "PINDOWN_";
      rest.at(config + 2) = kNoSettings.data();
    }
    rest.at(transports) = rest.at(transports + 1) = &rest.at(transports);
    void (*const no_files)(Md*) = [](Md*) {};
    rest.at(transports + 5) = reinterpret_cast<void*>(no_files);  // md_vfs_init, after the list and the flags
  }
};

// Until 1.15 the ib domain has a cache of its own, beneath UCP's.
inline bool has_reg_methods(unsigned minor) { return minor <= 15; }
// Without that cache, it logs a failed registration even if it is asked not to.
inline bool ignores_hide_errors(unsigned minor) { return minor <= 15; }

// From 1.14, UCP uses its cache with no lock, so no other thread may unpin for it. Until 1.16, nor may
// another thread unmap what it has registered.
inline constexpr unsigned kFirstWithUnlockedLookups = 14;
inline bool races_with_unmaps(unsigned minor) { return minor >= kFirstWithUnlockedLookups && minor <= 16; }
inline bool is_ucps_cache(std::string_view name) { return name == "ucp_rcache"; }
// From 1.22, UCP ends no key after an endpoint's failure unless its own cache is on.
inline bool revokes_only_from_its_cache(unsigned minor) { return minor >= 22; }

// The start of a region in UCX's own cache.
struct CachedRegion {
  uintptr_t start;
  uintptr_t end;
};

// The cache's callbacks. We know only where two of their arguments are, and pass all on as they came.
struct CacheOps {
  using Callback = uintptr_t(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
  Callback* mem_reg;    // its fourth is the region
  Callback* mem_dereg;  // its third is the region
  std::array<Callback*, 6> rest;
};

// The parameters of ucs_rcache_create, in words. The alignment moved from them to ucs_rcache_get in 1.17.
struct CacheParams {
  static constexpr uintptr_t kWantsUnmaps = 1 << 17;
  CacheParams(unsigned major, unsigned minor) : get_takes_alignment(major > 1 || minor >= 17) {}

  const bool get_takes_alignment;
  const size_t events = get_takes_alignment ? 1 : 3;
  const size_t ops = events + 1;
  const size_t max_unreleased = ops + 5;  // the last
};

}  // namespace pindown::ucx
