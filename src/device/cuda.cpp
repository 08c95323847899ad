// NVIDIA's driver, libcuda. Its calls return 0 on success.
#include "device/gpu_driver.hpp"

namespace pindown::detail {
namespace {

enum Attribute : int {
  kContext = 1,
  kMemoryType = 2,
  kSyncMemops = 6,
  kBufferId = 7,
  kIsManaged = 8,
  kPool = 17
};
constexpr unsigned kDeviceMemory = 2;
constexpr int kDmabufHandle = 1;

class Cuda final : public GpuDriver {
 public:
  bool find_calls(void* library) {
    find_call(library, "cuMemGetHandleForAddressRange", get_handle_);  // CUDA 11.7
    return find_call(library, "cuPointerGetAttributes", get_attributes_) &&
           find_call(library, "cuPointerSetAttribute", set_attribute_) &&
           find_call(library, "cuMemGetAddressRange_v2", get_range_) &&
           find_call(library, "cuCtxPushCurrent_v2", push_context_) &&
           find_call(library, "cuCtxPopCurrent_v2", pop_context_);
  }

  [[nodiscard]] pindown_memory_kind kind() const noexcept override { return PINDOWN_MEMORY_CUDA; }

  [[nodiscard]] std::optional<Allocation> allocation_at(uintptr_t address) const noexcept override {
    unsigned type = 0;
    unsigned managed = 0;
    Allocation found{{address, UINTPTR_MAX}};
    std::array names{kMemoryType, kIsManaged, kBufferId};
    std::array<void*, 3> values{&type, &managed, &found.id};
    if (get_attributes_(names.size(), names.data(), values.data(), address) != 0) return std::nullopt;
    if (managed != 0) return found.refusal = &kManagedMemory, found;
    if (type != kDeviceMemory) return std::nullopt;

    uintptr_t base = 0;
    size_t size = 0;
    in_context_of(address, [&] {
      // Otherwise a copy may return before it is done, and a transfer overtake it. Chunks refuse this.
      const int yes = 1;
      if (attribute<unsigned>(kSyncMemops, address) == 0) set_attribute_(&yes, kSyncMemops, address);
      if (get_range_(&base, &size, address) != 0) size = 0;
    });
    if (address - base >= size || found.id == 0) return found.refusal = &kUnidentified, found;
    found.range = {base, base + size};
    if (attribute<void*>(kPool, address) != nullptr) found.refusal = &kPooledMemory;
    return found;
  }

  [[nodiscard]] uint64_t id_at(uintptr_t address) const noexcept override {
    return attribute<uint64_t>(kBufferId, address);
  }

  [[nodiscard]] ExportedDmabuf export_dmabuf(Range bytes) const noexcept override {
    const Range pages = pages_of(bytes.begin, bytes.size());
    int file = -1;
    in_context_of(bytes.begin, [&] {
      if (get_handle_ == nullptr || get_handle_(&file, pages.begin, pages.size(), kDmabufHandle, 0) != 0)
        file = -1;
    });
    return {Descriptor(file), bytes.begin - pages.begin};
  }

 private:
  // Zero if the driver does not know the address or the attribute.
  template <typename T>
  [[nodiscard]] T attribute(Attribute name, uintptr_t address) const noexcept {
    T value{};
    void* place = &value;
    return get_attributes_(1, &name, &place, address) == 0 ? value : T{};
  }

  // The calling thread may have no context, or another GPU's.
  template <typename Work>
  void in_context_of(uintptr_t address, Work work) const noexcept {
    void* context = attribute<void*>(kContext, address);
    const bool pushed = context != nullptr && push_context_(context) == 0;
    work();
    if (pushed) pop_context_(&context);
  }

  int (*get_attributes_)(unsigned count, Attribute* names, void** values, uintptr_t address) = nullptr;
  int (*set_attribute_)(const void* value, Attribute name, uintptr_t address) = nullptr;
  int (*get_range_)(uintptr_t* base, size_t* size, uintptr_t address) = nullptr;
  int (*get_handle_)(int* file, uintptr_t address, size_t size, int type, uint64_t flags) = nullptr;
  int (*push_context_)(void* context) = nullptr;
  int (*pop_context_)(void** context) = nullptr;
};

}  // namespace

std::unique_ptr<GpuDriver> open_cuda(void* library) {
  auto driver = std::make_unique<Cuda>();
  return driver->find_calls(library) ? std::move(driver) : nullptr;
}

}  // namespace pindown::detail
