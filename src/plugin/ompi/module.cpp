#include "plugin/ompi/module.hpp"

#include <atomic>
#include <cstring>
#include <memory>
#include <string_view>
#include <utility>

#include "base/range.hpp"
#include "plugin/job/job.hpp"

namespace pindown::ompi {
namespace {

// Open MPI's flags travel as the cache's modes, so they must be equal for a hit.
constexpr int kFlagShift = 8;
constexpr uint32_t kAllFlags = 0xffff;
constexpr uint32_t kNeverShared = MCA_RCACHE_FLAGS_CACHE_BYPASS | MCA_RCACHE_FLAGS_PERSIST;

// Remote reading and writing have each other's bits in verbs, so this converts in both directions.
unsigned swap_rights(unsigned rights) {
  static_assert(int{MCA_RCACHE_ACCESS_REMOTE_READ} == PINDOWN_ACCESS_REMOTE_WRITE &&
                int{MCA_RCACHE_ACCESS_REMOTE_WRITE} == PINDOWN_ACCESS_REMOTE_READ);
  return (rights & 0b1001) | (rights & 0b0010) << 1 | (rights & 0b0100) >> 1;
}

// The transports for network cards do. knem, which shared memory and UCT can use, holds plain references.
bool pins_for_long(const char* cache_name) {
  const std::string_view name = cache_name != nullptr ? cache_name : "";
  return name.starts_with("verbs.") || name.starts_with("ofi.") || name == "mtl-ofi" ||
         (name.starts_with("uct.") && name != "uct.knem");
}

thread_local int btl_status = OPAL_SUCCESS;

class Module : public mca_rcache_base_module_t {
 public:
  Module(mca_rcache_base_component_t& component, const mca_rcache_base_resources_t& resources)
      : mca_rcache_base_module_t{}, btl_(resources) {
    using Base = mca_rcache_base_module_t;
    rcache_component = &component;
    rcache_register = [](Base* self, void* address, size_t size, uint32_t flags, int32_t rights,
                         Registration** result) {
      return static_cast<Module*>(self)->acquire(
          address, size, swap_rights(rights) | (flags & kAllFlags) << kFlagShift, *result);
    };
    rcache_deregister = [](Base* self, Registration* registration) {
      return static_cast<Module*>(self)->release(*registration);
    };
    // Nothing in 4.1 or 5.0 calls this. A caller that finds nothing registers, and hits then.
    rcache_find = [](Base*, void*, size_t, Registration** result) -> int {
      return *result = nullptr, OPAL_SUCCESS;
    };
    // This may run inside free, so the work waits for the next registration.
    rcache_invalidate_range = [](Base* self, void*, size_t) -> int {
      static_cast<Module*>(self)->flush_wanted_ = true;
      return OPAL_SUCCESS;
    };
    rcache_evict = [](Base* self) { return pindown_evict(static_cast<Module*>(self)->cache_) == 0; };
    rcache_finalize = [](Base* self) {
      pindown_cache_destroy(static_cast<Module*>(self)->cache_);
      delete static_cast<Module*>(self);
    };
  }

  bool start(const pindown_options& options) {
    pindown_backend backend = job::backend_over(*this, kAllFlags << kFlagShift);
    if (pins_for_long(btl_.cache_name)) backend.flags |= PINDOWN_BACKEND_LONG_TERM_PINS;
    cache_ = job::create_cache(backend, options);
    if (cache_ == nullptr) return false;
    // Open MPI decides this where it starts its own hooks, which we have told it not to do.
    int& leave_pinned = *OPAL_SYMBOL(opal_leave_pinned);
    const bool pipeline = *OPAL_SYMBOL(opal_leave_pinned_pipeline);
    pindown_stats stats{};
    stats.struct_size = sizeof(stats);
    pindown_cache_stats(cache_, &stats);
    if (leave_pinned == -1) leave_pinned = !pipeline && stats.monitor != PINDOWN_MONITOR_NONE ? 1 : 0;
    keeps_ = leave_pinned == 1 || pipeline;
    return true;
  }

  int pin(void* base, size_t size, unsigned access, void*& handle) {
    handle = register_with_btl(base, size, access);
    if (handle != nullptr) return 0;
    // BTLs give this status for any failure.
    return btl_status == OPAL_ERR_OUT_OF_RESOURCE ? job::status_after_failed_pin(-ENOMEM) : -EIO;
  }
  void unpin(void* handle) const {
    btl_.deregister_mem(btl_.reg_data, static_cast<Registration*>(handle));
    std::free(handle);
  }

 private:
  int acquire(void* address, size_t size, unsigned access, Registration*& result) {
    if (flush_wanted_.load(std::memory_order_relaxed) && flush_wanted_.exchange(false))
      pindown_flush_all(cache_);
    pindown_region* region = nullptr;
    const bool shared = keeps_ && (access & kNeverShared << kFlagShift) == 0;
    if (!shared || pindown_acquire(cache_, address, size, access, &region) != 0) [[unlikely]] {
      return acquire_unshared(address, size, access, result);
    }
    return hand_out(region, result);
  }

  int acquire_unshared(void* address, size_t size, unsigned access, Registration*& result) {
    const detail::Range pages = detail::pages_of(address, size);
    if (pages.begin == 0) {  // no bytes, or all of them: the BTL knows what it means by that
      result = register_with_btl(address, size, access);
      return btl_status;
    }
    pindown_region* region = nullptr;
    btl_status = OPAL_ERR_OUT_OF_RESOURCE;
    result = nullptr;
    return pindown_acquire_exact(cache_, pages.pointer(), pages.size(), pages.begin, access, &region) == 0
               ? hand_out(region, result)
               : btl_status;
  }

  static int hand_out(pindown_region* region, Registration*& result) {
    result = static_cast<Registration*>(pindown_region_handle(region));
    const std::atomic_ref<void*> context(result->rcache_context);
    if (context.load(std::memory_order_relaxed) != region) context.store(region, std::memory_order_relaxed);
    return OPAL_SUCCESS;
  }

  int release(Registration& registration) {
    void* region = std::atomic_ref(registration.rcache_context).load(std::memory_order_relaxed);
    if (region != nullptr) {
      pindown_release(cache_, static_cast<pindown_region*>(region));
    } else {
      unpin(&registration);
    }
    return OPAL_SUCCESS;
  }

  Registration* register_with_btl(void* base, size_t size, unsigned access) {
    auto* made = static_cast<Registration*>(std::calloc(1, std::max(btl_.sizeof_reg, registration_size())));
    btl_status = OPAL_ERR_OUT_OF_RESOURCE;
    if (made == nullptr) return nullptr;
    made->rcache = this;
    made->base = static_cast<unsigned char*>(base);
    made->bound = made->base + size - 1;
    made->flags = access >> kFlagShift;
    made->ref_count = 1;
    access_flags_of(*made) = static_cast<int32_t>(swap_rights(access));
    const job::PinningForACache pinning;
    btl_status = btl_.register_mem(btl_.reg_data, base, size, made);
    if (btl_status != OPAL_SUCCESS) std::free(std::exchange(made, nullptr));
    return made;
  }

  const mca_rcache_base_resources_t btl_;
  pindown_cache* cache_ = nullptr;
  bool keeps_ = false;
  std::atomic<bool> flush_wanted_ = false;
};

}  // namespace

mca_rcache_base_module_t* create_module(mca_rcache_base_component_t& component,
                                        const mca_rcache_base_resources_t& resources,
                                        const pindown_options& options) noexcept {
  std::unique_ptr<Module> module(new (std::nothrow) Module(component, resources));
  return module && module->start(options) ? module.release() : nullptr;
}

}  // namespace pindown::ompi
