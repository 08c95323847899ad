// From UCX's handle to the region behind it, with no lock, for most handles.
#pragma once

#include <pindown/pindown.h>

#include <array>
#include <atomic>

#include "base/range.hpp"

namespace pindown::ucx {

// A handle keeps its place until it is removed, and one whose place is taken stays unknown. The caller of
// `find` holds the handle, so no removal can come between the two loads.
class KnownHandles {
 public:
  // These two are not thread-safe.
  void add(void* handle, pindown_region* region) {
    Place& place = place_of(handle);
    if (place.handle.load(std::memory_order_relaxed) != nullptr) return;
    place.region = region;
    place.handle.store(handle, std::memory_order_release);  // pairs with the load in find
  }
  void remove(void* handle) {
    if (Place& place = place_of(handle); place.handle == handle) place.handle = nullptr;
  }

  pindown_region* find(void* handle) {
    const Place& place = place_of(handle);
    return handle != nullptr && place.handle.load(std::memory_order_acquire) == handle ? place.region
                                                                                       : nullptr;
  }

 private:
  static constexpr int kBits = 12;
  struct Place {
    std::atomic<void*> handle;
    pindown_region* region;
  };

  Place& place_of(void* handle) {
    return places_[detail::spread(reinterpret_cast<uintptr_t>(handle)) >> (64 - kBits)];
  }

  std::array<Place, size_t{1} << kBits> places_{};
};

}  // namespace pindown::ucx
