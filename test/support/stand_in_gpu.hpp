// Memory of a stand-in GPU. Its driver stays loaded, as a program's would.
#pragma once

#include <dlfcn.h>

#include "support/support.hpp"

namespace pindown::test {

class StandInGpu {
 public:
  explicit StandInGpu(pindown_memory_kind kind = PINDOWN_MEMORY_CUDA) {
    constexpr std::array kFiles{"", "/cuda/libcuda.so.1", "/gpus/libamdhip64.so.1",
                                "/gpus/libze_loader.so.1"};
    library_ = dlopen((TEST_FOLDER + std::string(kFiles.at(kind))).c_str(), RTLD_NOW);
    if (library_ == nullptr) throw std::runtime_error(dlerror());
  }

  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    EXPECT_EQ(reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name))(arguments...), 0) << name;
  }
  [[nodiscard]] std::span<char> allocate(size_t size, const char* how = "cuMemAlloc_v2") const {
    char* address = nullptr;
    call(how, &address, size);
    return {address, size};
  }
  // By a way that no hook in the driver would see.
  void free(std::span<char> buffer) const { call("stand_in_free", buffer.data()); }

 private:
  void* library_;
};

}  // namespace pindown::test
