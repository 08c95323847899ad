#include "device/gpu_drivers.hpp"

#include <link.h>
#include <pthread.h>

#include <atomic>
#include <climits>

#include "device/gpu_memory.hpp"

namespace pindown::detail {
namespace {

struct Vendor {
  std::string_view library;
  std::unique_ptr<GpuDriver> (*open)(void* library);
  std::atomic<GpuDriver*> driver = nullptr;  // never destroyed
};
constinit std::array<Vendor, 3> vendors{
    {{"libcuda.so", open_cuda}, {"libhsa-runtime64.so", open_rocm}, {"libze_loader.so", open_level_zero}}};
std::atomic<unsigned> known;
std::atomic<uint64_t> loads_at_last_look;

// A thread that did not come along may hold a driver's lock. So a child, like a new process, asks none until
// it meets memory that is not the host's.
void forget_drivers() {
  for (Vendor& vendor : vendors) vendor.driver = nullptr;
  known = 0;
  loads_at_last_look = 0;
}
const int fork_handler = pthread_atfork(nullptr, nullptr, forget_drivers);

uint64_t loads_so_far() {
  uint64_t loads = 0;
  dl_iterate_phdr([](dl_phdr_info* object, size_t,
                     void* count) { return *static_cast<uint64_t*>(count) = object->dlpi_adds, 1; },
                  &loads);
  return loads;
}

}  // namespace

void* find_loaded(std::string_view name) noexcept {
  struct Search {
    std::string_view name;
    std::array<char, PATH_MAX> path;
  } search{name, {}};
  const auto look_at = [](dl_phdr_info* object, size_t, void* wanted) {
    auto& [start, found] = *static_cast<Search*>(wanted);
    const std::string_view path = object->dlpi_name;
    return path.substr(path.rfind('/') + 1).starts_with(start) &&
                   path.copy(found.data(), found.size() - 1) != 0
               ? 1
               : 0;
  };
  if (dl_iterate_phdr(look_at, &search) == 0) return nullptr;
  return dlopen(search.path.data(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

unsigned known_gpu_drivers() noexcept { return known; }

// Threads that come at once both look, since a lock around dlopen could deadlock.
unsigned look_for_gpu_drivers() noexcept try {
  const uint64_t loads = loads_so_far();
  if (loads == loads_at_last_look) return known;
  unsigned count = 0;
  for (Vendor& vendor : vendors) {
    if (void* library = vendor.driver == nullptr ? find_loaded(vendor.library) : nullptr) {
      std::unique_ptr<GpuDriver> driver = vendor.open(library);
      if (GpuDriver* none = nullptr; vendor.driver.compare_exchange_strong(none, driver.get()))
        std::ignore = driver.release();
      dlerror();  // the program's next one should find nothing
    }
    if (vendor.driver != nullptr) ++count;
  }
  for (unsigned before = known; before < count;) known.compare_exchange_weak(before, count);
  loads_at_last_look = loads;
  return known;
} catch (const std::bad_alloc&) {
  return known;
}

std::unique_ptr<DeviceMemory> find_gpu_memory(Range bytes) {
  for (const Vendor& vendor : vendors) {
    const GpuDriver* driver = vendor.driver;
    if (const std::optional<Allocation> first =
            driver != nullptr ? driver->allocation_at(bytes.begin) : std::nullopt)
      return std::make_unique<GpuMemory>(*driver, *first, bytes);
  }
  return nullptr;
}

}  // namespace pindown::detail
