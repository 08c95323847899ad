// NVIDIA's driver, libcuda. Its calls return 0 on success.
#include <atomic>

#include "device/gpu_driver.hpp"

namespace pindown::detail {
namespace {

enum Attribute : int {
  kContext = 1,
  kMemoryType = 2,
  kSyncMemops = 6,
  kBufferId = 7,
  kIsManaged = 8,
  kDevice = 9,
  kPool = 17
};
constexpr unsigned kDeviceMemory = 2;
constexpr int kDmabufHandle = 1;
constexpr unsigned kSynchronousContext = 0x80;

struct ChunkProperties {
  int pinned = 1;
  int handle_types = 0;
  int on_a_device = 1;
  int device = 0;
  std::array<uint64_t, 2> rest{};
};

class Cuda final : public GpuDriver {
 public:
  bool find_calls(void* library) {
    library_ = library;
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
    const bool is_pooled = attribute<void*>(kPool, address) != nullptr;
    const bool is_chunk = !is_pooled && attribute<void*>(kContext, address) == nullptr;
    in_context_of(address, [&] {
      make_copies_synchronous(address);
      if (get_range_(&base, &size, address) != 0 || (is_chunk && !new_chunks_get_new_ids(address))) size = 0;
    });
    if (address - base >= size || found.id == 0) return found.refusal = &kUnidentified, found;
    found.range = {base, base + size};
    if (is_pooled) found.refusal = &kPooledMemory;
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

  // For calls that are rare, and that an older driver lacks. Returns whether it succeeded.
  template <typename... Arguments>
  bool call(const char* name, Arguments... arguments) const noexcept {
    int (*function)(Arguments...) = nullptr;
    return find_call(library_, name, function) && function(arguments...) == 0;
  }

  // The calling thread may have no context, or another GPU's. A chunk has none, and gets its device's.
  template <typename Work>
  void in_context_of(uintptr_t address, Work work) const noexcept {
    void* context = attribute<void*>(kContext, address);
    const int device = context == nullptr ? attribute<int>(kDevice, address) : 0;
    unsigned flags = 0;
    int is_active = 0;
    const bool retained = context == nullptr &&
                          call("cuDevicePrimaryCtxGetState", device, &flags, &is_active) && is_active != 0 &&
                          call("cuDevicePrimaryCtxRetain", &context, device);
    const bool pushed = context != nullptr && push_context_(context) == 0;
    work();
    if (pushed) pop_context_(&context);
    if (retained) call("cuDevicePrimaryCtxRelease_v2", device);
  }

  // Otherwise a copy may return before it is done, and a transfer overtake it. Chunks refuse the attribute.
  void make_copies_synchronous(uintptr_t address) const noexcept {
    const int yes = 1;
    unsigned flags = 0;
    if (attribute<unsigned>(kSyncMemops, address) == 0 && set_attribute_(&yes, kSyncMemops, address) != 0 &&
        call("cuCtxGetFlags", &flags) && (flags & kSynchronousContext) == 0)
      call("cuCtxSetFlags", flags | kSynchronousContext);
  }

  // The manual does not promise it, so it is tried with two chunks of our own. A trial that cannot be made,
  // as for want of memory, is made again later.
  bool new_chunks_get_new_ids(uintptr_t address) const noexcept {
    if (const int known = chunks_get_ids_; known >= 0) return known != 0;
    const ChunkProperties properties{.device = attribute<int>(kDevice, address)};
    const uint64_t none = 0;
    size_t size = 0;
    uintptr_t place = 0;
    if (!call("cuMemGetAllocationGranularity", &size, &properties, 0) ||
        !call("cuMemAddressReserve", &place, size, none, none, none))
      return false;
    std::array<std::optional<uint64_t>, 2> ids;
    for (std::optional<uint64_t>& id : ids) {
      uint64_t chunk = 0;
      if (!call("cuMemCreate", &chunk, size, &properties, none)) break;
      if (call("cuMemMap", place, size, none, chunk, none)) {
        id = id_at(place);
        call("cuMemUnmap", place, size);
      }
      call("cuMemRelease", chunk);
    }
    call("cuMemAddressFree", place, size);
    if (!ids[0] || !ids[1]) return false;
    return (chunks_get_ids_ = ids[0] != ids[1] && ids[0] != 0U && ids[1] != 0U ? 1 : 0) != 0;
  }

  void* library_ = nullptr;
  mutable std::atomic<int> chunks_get_ids_ = -1;  // not known yet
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
