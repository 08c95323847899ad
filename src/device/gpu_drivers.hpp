// The GPU drivers that this process is known to have. Thread-safe. A process with none pays one load a miss.
#pragma once

#include <memory>
#include <string_view>

#include "device/device_memory.hpp"

namespace pindown::detail {

unsigned known_gpu_drivers() noexcept;
// Looks among the loaded libraries, and returns the new count. Call it when some memory is not the host's. It
// takes the loader's lock only if it finds a new driver.
unsigned look_for_gpu_drivers() noexcept;
// Null unless a known driver has the first of these bytes.
std::unique_ptr<DeviceMemory> find_gpu_memory(Range bytes);

// A handle to the loaded library whose file name begins so, or null. It then stays loaded.
void* find_loaded(std::string_view name) noexcept;

}  // namespace pindown::detail
