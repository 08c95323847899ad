// Intel's driver, through the Level Zero loader. Its calls return 0 on success.
#include <atomic>

#include "device/gpu_driver.hpp"

namespace pindown::detail {
namespace {

// Each struct begins with the number of its type, and a pointer to a further one.
struct ContextDescription {
  uint32_t type = 0xd;
  const void* next = nullptr;
  uint32_t flags = 0;
};
struct ExportRequest {
  uint32_t type = 0x1a;
  const void* next = nullptr;
  uint32_t flags = 2;  // a dmabuf
  int file = -1;
};
struct Properties {
  uint32_t type = 0x17;
  ExportRequest* next = nullptr;
  uint32_t memory_type = 0;
  uint64_t id = 0;
  uint64_t page_size = 0;
};
constexpr uint32_t kOnDevice = 2;
constexpr uint32_t kMigrating = 3;

class LevelZero final : public GpuDriver {
 public:
  bool find_calls(void* library) {
    return find_call(library, "zeDriverGet", get_drivers_) &&
           find_call(library, "zeContextCreate", create_context_) &&
           find_call(library, "zeMemGetAllocProperties", get_properties_) &&
           find_call(library, "zeMemGetAddressRange", get_range_);
  }

  [[nodiscard]] pindown_memory_kind kind() const noexcept override { return PINDOWN_MEMORY_LEVEL_ZERO; }

  [[nodiscard]] std::optional<Allocation> allocation_at(uintptr_t address) const noexcept override {
    const Properties found = properties_of(address);
    if (found.memory_type == kMigrating) return Allocation{{address, UINTPTR_MAX}, 0, &kManagedMemory};
    if (found.memory_type != kOnDevice) return std::nullopt;
    const Range range = range_at(address);
    if (range.empty()) return Allocation{{address, UINTPTR_MAX}, 0, &kUnidentified};
    // Small allocations may come from a pool, and have its id.
    const uint64_t id = found.id + 1;
    return Allocation{range, id,
                      id_at(range.begin - 1) == id || id_at(range.end) == id ? &kSmallAllocation : nullptr};
  }

  [[nodiscard]] uint64_t id_at(uintptr_t address) const noexcept override {
    const Properties found = properties_of(address);
    return found.memory_type == kOnDevice ? found.id + 1 : 0;  // its ids may start at 0
  }

  // The driver exports a whole allocation or pool, and keeps the descriptor as its own.
  [[nodiscard]] ExportedDmabuf export_dmabuf(Range bytes) const noexcept override {
    const Range range = range_at(bytes.begin);
    ExportRequest request;
    if (!range.contains(bytes) || properties_of(range.begin, &request).memory_type != kOnDevice) return {};
    return {Descriptor::copy_of(request.file), bytes.begin - first_with_the_id_at(range.begin)};
  }

 private:
  // Any context of a driver's knows all of its allocations. There is none until the program has started it.
  [[nodiscard]] void* context() const noexcept {
    if (void* made = context_) return made;
    uint32_t count = 1;
    void* driver = nullptr;
    void* made = nullptr;
    const ContextDescription description;
    if (get_drivers_(&count, &driver) != 0 || count == 0 || create_context_(driver, &description, &made) != 0)
      return nullptr;
    return context_ = made;
  }

  [[nodiscard]] Properties properties_of(uintptr_t address, ExportRequest* request = nullptr) const noexcept {
    Properties found{.next = request};
    void* own = context();
    return own != nullptr && get_properties_(own, address, &found, nullptr) == 0 ? found : Properties();
  }

  [[nodiscard]] uintptr_t first_with_the_id_at(uintptr_t address) const noexcept {
    const uint64_t id = id_at(address);
    size_t step = 1;
    while (step <= address && id_at(address - step) == id) step *= 2;
    while ((step /= 2) != 0) {
      if (id_at(address - step) == id) address -= step;
    }
    return address;
  }

  [[nodiscard]] Range range_at(uintptr_t address) const noexcept {
    uintptr_t base = 0;
    size_t size = 0;
    return get_range_(context(), address, &base, &size) == 0 && address - base < size
               ? Range{base, base + size}
               : Range();
  }

  int (*get_drivers_)(uint32_t* count, void** drivers) = nullptr;
  int (*create_context_)(void* driver, const ContextDescription* description, void** context) = nullptr;
  int (*get_properties_)(void* context, uintptr_t address, Properties* properties, void** device) = nullptr;
  int (*get_range_)(void* context, uintptr_t address, uintptr_t* base, size_t* size) = nullptr;
  mutable std::atomic<void*> context_ = nullptr;
};

}  // namespace

std::unique_ptr<GpuDriver> open_level_zero(void* library) {
  auto driver = std::make_unique<LevelZero>();
  return driver->find_calls(library) ? std::move(driver) : nullptr;
}

}  // namespace pindown::detail
