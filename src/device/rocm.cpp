// AMD's driver. The HSA runtime knows the allocations, and HIP above it gives them ids. Their calls return 0
// on success.
#include "device/gpu_driver.hpp"
#include "device/gpu_drivers.hpp"

namespace pindown::detail {
namespace {

struct PointerInfo {
  uint32_t size = sizeof(PointerInfo);
  uint32_t type = 0;
  uintptr_t base = 0;
  uintptr_t host_base = 0;
  size_t bytes = 0;
  void* user_data = nullptr;
  uint64_t owner = 0;
};
constexpr uint32_t kAllocatedByHsa = 1;
constexpr uint32_t kMappedChunk = 6;
constexpr int kAgentsDeviceType = 17;
constexpr uint32_t kGpu = 1;
constexpr int kHipBufferId = 7;

class Rocm final : public GpuDriver {
 public:
  bool find_calls(void* library) {
    find_call(library, "hsa_amd_portable_export_dmabuf", export_);  // ROCm 5.6
    find_call(find_loaded("libamdhip64.so"), "hipPointerGetAttribute", hip_attribute_);
    return find_call(library, "hsa_amd_pointer_info", pointer_info_) &&
           find_call(library, "hsa_agent_get_info", agent_info_);
  }

  [[nodiscard]] pindown_memory_kind kind() const noexcept override { return PINDOWN_MEMORY_ROCM; }

  [[nodiscard]] std::optional<Allocation> allocation_at(uintptr_t address) const noexcept override {
    const PointerInfo info = info_on_gpu(address);
    // Of a chunk, it tells neither where it begins nor when it is replaced.
    if (info.type == kMappedChunk) return Allocation{{address, UINTPTR_MAX}, 0, &kUnidentified};
    if (info.type != kAllocatedByHsa) return std::nullopt;
    const uint64_t id = hip_id(address);
    return Allocation{{info.base, info.base + info.bytes}, id, id == 0 ? &kUnidentified : nullptr};
  }

  // HIP is asked only about what HSA has, since a failure would become the program's hipGetLastError.
  [[nodiscard]] uint64_t id_at(uintptr_t address) const noexcept override {
    return info_on_gpu(address).type == kAllocatedByHsa ? hip_id(address) : 0;
  }

  [[nodiscard]] ExportedDmabuf export_dmabuf(Range bytes) const noexcept override {
    int file = -1;
    uint64_t offset = 0;
    if (export_ == nullptr || export_(bytes.begin, bytes.size(), &file, &offset) != 0) return {};
    return {Descriptor(file), offset};
  }

 private:
  // Its type is 0 unless the address is in a GPU's memory.
  [[nodiscard]] PointerInfo info_on_gpu(uintptr_t address) const noexcept {
    PointerInfo info;
    uint32_t owners_type = 0;
    const bool on_gpu =
        pointer_info_(address, &info, nullptr, nullptr, nullptr) == 0 &&
        (info.type == kMappedChunk || (info.type == kAllocatedByHsa && address - info.base < info.bytes)) &&
        agent_info_(info.owner, kAgentsDeviceType, &owners_type) == 0 && owners_type == kGpu;
    return on_gpu ? info : PointerInfo();
  }

  // HIP's ids may start at 0, and some versions write only 32 bits.
  [[nodiscard]] uint64_t hip_id(uintptr_t address) const noexcept {
    uint64_t id = 0;
    return hip_attribute_ != nullptr && hip_attribute_(&id, kHipBufferId, address) == 0 ? id + 1 : 0;
  }

  int (*pointer_info_)(uintptr_t address, PointerInfo* info, void*, void*, void*) = nullptr;
  int (*agent_info_)(uint64_t agent, int attribute, void* value) = nullptr;
  int (*export_)(uintptr_t address, size_t size, int* file, uint64_t* offset) = nullptr;
  int (*hip_attribute_)(void* value, int attribute, uintptr_t address) = nullptr;
};

}  // namespace

std::unique_ptr<GpuDriver> open_rocm(void* library) {
  auto driver = std::make_unique<Rocm>();
  return driver->find_calls(library) ? std::move(driver) : nullptr;
}

}  // namespace pindown::detail
