// libfabric's own cache, with its default monitor, or with ours if BENCH_IMPORT is set.
//
// Only providers for RDMA devices use that cache, and the shared library does not export it. So this links
// the static library, and has the private layouts of release 1.17.
#pragma once

#include <rdma/fi_ext.h>
#include <sys/uio.h>

#include <array>

#include "plugin/fabric/imported_monitor.hpp"
#include "support.hpp"

namespace bench {

struct FabricEntry {
  iovec bytes;
  std::array<uintptr_t, 16> rest;  // zeroes stand for the host's memory
  void* handle;
};

struct FabricCache {
  std::array<uintptr_t, 19> domain_and_monitors;
  size_t bytes_after_an_entry;
  std::array<uintptr_t, 26> state;
  int (*pin)(FabricCache* cache, FabricEntry* entry);
  void (*unpin)(FabricCache* cache, FabricEntry* entry);
  pindown_backend backend;  // ours
};

extern "C" {
extern struct { size_t regions, bytes; } cache_params;
extern void* default_monitor;
extern fi_provider core_prov;
int ofi_mr_cache_init(void* domain, void** monitors, FabricCache* cache);
void ofi_mr_cache_cleanup(FabricCache* cache);
int ofi_mr_cache_search(FabricCache* cache, const FabricEntry* wanted, FabricEntry** entry);
void ofi_mr_cache_delete(FabricCache* cache, FabricEntry* entry);
}

class Peer {
 public:
  static constexpr size_t kMostRegions = 100'000;

  struct Ref {
    FabricCache* cache;
    FabricEntry* acquire(void* address, size_t length) const {
      const FabricEntry wanted{{address, length}, {}, nullptr};
      FabricEntry* entry;
      require(ofi_mr_cache_search(cache, &wanted, &entry) == 0, "ofi_mr_cache_search");
      return entry;
    }
    void release(FabricEntry* entry) const { ofi_mr_cache_delete(cache, entry); }
  };
  static void* handle(const FabricEntry* entry) { return entry->handle; }

  Peer(const pindown_backend& backend, Limits limits) : cache_{{}, sizeof(void*), {}, pin, unpin, backend} {
    [[maybe_unused]] static const bool started = (start(), true);
    cache_params = {limits.regions, limits.bytes};
    domain_.fill(&core_prov);
    std::array<void*, 6> monitors{default_monitor};
    require(ofi_mr_cache_init(&domain_, monitors.data(), &cache_) == 0, "ofi_mr_cache_init");
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { ofi_mr_cache_cleanup(&cache_); }

  [[nodiscard]] Ref ref() const { return {&cache_}; }

 private:
  static void start() {
    fi_info* none = nullptr;
    fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &none);  // starts the library
    fi_freeinfo(none);
    if (std::getenv("BENCH_IMPORT") == nullptr) return;
    using pindown::fabric::ImportedMonitor;
    static fid_mem_monitor handle{{FI_CLASS_MEM_MONITOR, nullptr, nullptr}, nullptr, nullptr};
    auto* imported = new ImportedMonitor({"libfabric", &handle, nullptr, false, kMostRegions});
    handle.export_ops = imported;
    fid* caches = nullptr;
    require(fi_open(FI_VERSION(1, 13), "mr_cache", nullptr, 0, 0, &caches, nullptr) == 0 &&
                fi_import_fid(caches, &handle.fid, 0) == 0 && fi_close(caches) == 0 &&
                std::atexit([] { fi_close(&handle.fid); }) == 0,
            "importing the monitor");
    imported->tell_of_changes_by(handle.import_ops->notify);
  }
  static int pin(FabricCache* cache, FabricEntry* entry) {
    const auto [address, length] = entry->bytes;
    return cache->backend.pin(cache->backend.context, address, length, reinterpret_cast<uintptr_t>(address),
                              PINDOWN_ACCESS_LOCAL_WRITE, &entry->handle);
  }
  static void unpin(FabricCache* cache, FabricEntry* entry) {
    cache->backend.unpin(cache->backend.context, entry->handle);
  }

  // The cache counts a reference in one word of its domain, and reads the provider for its log from another.
  std::array<void*, 64> domain_{};
  mutable FabricCache cache_;
};

}  // namespace bench
