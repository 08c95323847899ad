// The few calls of CUDA's driver that the check makes, on the first GPU. A call that fails throws
// Unsupported.
#pragma once

#include <dlfcn.h>

#include <array>

#include "tool/check/trial.hpp"

namespace pindown::check {

class Cuda {
 public:
  static constexpr size_t kChunk = size_t{2} << 20;

  Cuda() {
    if (library_ == nullptr) throw Unsupported("there is no CUDA driver");
    void* context = nullptr;
    call("cuInit", 0);
    call("cuDeviceGet", &device_, 0);
    call("cuDevicePrimaryCtxRetain", &context, device_);
    call("cuCtxSetCurrent", context);
  }

  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    const int status = function != nullptr ? function(arguments...) : -1;
    if (status != 0) throw Unsupported(name + (" gave " + std::to_string(status)));
  }
  // For the calls that allocate.
  template <typename... Arguments>
  char* address_from(const char* name, Arguments... arguments) const {
    char* address = nullptr;
    call(name, &address, arguments...);
    return address;
  }

  [[nodiscard]] int device() const { return device_; }
  // The result makes the query that each hit does.
  [[nodiscard]] auto buffer_id_query(const char* address) const {
    auto* query = reinterpret_cast<int (*)(unsigned, int*, void**, const char*)>(
        dlsym(library_, "cuPointerGetAttributes"));
    return [query, address] {
      int buffer_id = 7;
      uint64_t id = 0;
      void* place = &id;
      query(1, &buffer_id, &place, address);
      return id;
    };
  }
  [[nodiscard]] uint64_t buffer_id(const char* address) const { return buffer_id_query(address)(); }

  // Puts new memory at reserved addresses.
  void map_chunk(char* address) const {
    const std::array<int, 8> pinned_on_device_for_rdma{1, 0, 1, device_, 0, 0, 1 << 8, 0};
    const std::array<int, 3> device_reads_and_writes{1, device_, 3};
    uint64_t handle = 0;
    call("cuMemCreate", &handle, kChunk, pinned_on_device_for_rdma.data(), uint64_t{0});
    call("cuMemMap", address, kChunk, size_t{0}, handle, uint64_t{0});
    call("cuMemRelease", handle);
    call("cuMemSetAccess", address, kChunk, device_reads_and_writes.data(), size_t{1});
  }

 private:
  void* library_ = dlopen("libcuda.so.1", RTLD_NOW);
  int device_ = 0;
};

}  // namespace pindown::check
