// What the cache needs of a GPU's driver. Each declares the few calls that it uses, so no vendor's headers
// are needed to build, and none is loaded unless the program has loaded it.
#pragma once

#include <dlfcn.h>

#include <memory>
#include <optional>

#include "device/device_memory.hpp"

namespace pindown::detail {

inline constexpr Refusal kManagedMemory{
    EOPNOTSUPP, "the range is a GPU's managed memory, whose pages move (send from plain allocations)"};
inline constexpr Refusal kPooledMemory{
    EOPNOTSUPP,
    "the range is from a GPU's stream-ordered pool, whose pages may change (send from plain allocations)"};
inline constexpr Refusal kSmallAllocation{
    EOPNOTSUPP, "the range is from a pool of the GPU's driver, which tells of no free"};
inline constexpr Refusal kUnidentified{EOPNOTSUPP,
                                       "the GPU's driver does not identify the range's allocation"};

// One allocation, or one chunk of reserved addresses.
struct Allocation {
  Range range;
  uint64_t id = 0;
  const Refusal* refusal = nullptr;
};

// Thread-safe.
class GpuDriver {
 public:
  virtual ~GpuDriver() = default;

  [[nodiscard]] virtual pindown_memory_kind kind() const noexcept = 0;
  // Empty unless the address is in a GPU's memory. It readies the allocation for RDMA.
  [[nodiscard]] virtual std::optional<Allocation> allocation_at(uintptr_t address) const noexcept = 0;
  // It is never used twice in a process. 0 if nothing is allocated there.
  [[nodiscard]] virtual uint64_t id_at(uintptr_t address) const noexcept = 0;
  [[nodiscard]] virtual ExportedDmabuf export_dmabuf(Range bytes) const noexcept = 0;
};

// Each is null unless the library has the calls that are needed.
std::unique_ptr<GpuDriver> open_cuda(void* library);
std::unique_ptr<GpuDriver> open_rocm(void* library);
std::unique_ptr<GpuDriver> open_level_zero(void* library);

template <typename Function>
bool find_call(void* library, const char* name, Function*& call) {
  call = library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  return call != nullptr;
}

}  // namespace pindown::detail
