// Whatever answers to "grdma" in Open MPI: its own cache, or ours under `pindown run`. Neither takes limits
// through this interface.
#pragma once

#include <mpi.h>

#include "plugin/ompi/layout.hpp"
#include "support.hpp"

namespace bench {

class Peer {
 public:
  static constexpr size_t kMostRegions = 10'000;  // grdma's lookup is linear

  struct Region {
    mca_rcache_base_registration_t super;
    void* handle;
  };
  struct Ref {
    mca_rcache_base_module_t* module;
    Region* acquire(void* address, size_t length) const {
      mca_rcache_base_registration_t* region;
      const int status =
          module->rcache_register(module, address, length, 0, MCA_RCACHE_ACCESS_LOCAL_WRITE, &region);
      require(status == OPAL_SUCCESS, "rcache_register");
      return reinterpret_cast<Region*>(region);
    }
    void release(Region* region) const { module->rcache_deregister(module, &region->super); }
  };
  static void* handle(const Region* region) { return region->handle; }

  Peer(const pindown_backend& backend, Limits /*limits*/) : backend_(backend) {
    static const struct Mpi {
      Mpi() {
        int provided = 0;
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
        OPAL_SYMBOL(mca_base_framework_open)(&opal_rcache_base_framework, MCA_BASE_OPEN_DEFAULT);
      }
      ~Mpi() { MPI_Finalize(); }
    } mpi;
    static int caches = 0;
    name_ = "bench" + std::to_string(++caches);
    mca_rcache_base_resources_t resources{name_.data(), &backend_, sizeof(Region), pin, unpin};
    module_ = mca_rcache_base_module_create("grdma", nullptr, &resources);
    require(module_ != nullptr, "mca_rcache_base_module_create");
  }
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { mca_rcache_base_module_destroy(module_); }

  [[nodiscard]] Ref ref() const { return {module_}; }

 private:
  static int pin(void* context, void* base, size_t size, mca_rcache_base_registration_t* region) {
    const auto& with = *static_cast<pindown_backend*>(context);
    const int error = with.pin(with.context, base, size, reinterpret_cast<uintptr_t>(base),
                               PINDOWN_ACCESS_LOCAL_WRITE, &reinterpret_cast<Region*>(region)->handle);
    return error == 0 ? OPAL_SUCCESS : OPAL_ERR_OUT_OF_RESOURCE;
  }
  static int unpin(void* context, mca_rcache_base_registration_t* region) {
    const auto& with = *static_cast<pindown_backend*>(context);
    with.unpin(with.context, reinterpret_cast<Region*>(region)->handle);
    return OPAL_SUCCESS;
  }

  pindown_backend backend_;
  std::string name_;
  mca_rcache_base_module_t* module_ = nullptr;
};

}  // namespace bench
