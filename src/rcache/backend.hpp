// Calls the caller's pindown_backend, of whichever version.
#pragma once

#include "base/no_cancellation.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

// Thread-safe. The callbacks may block or allocate, so the caller must not have the cache's lock.
class Backend {
 public:
  // Throws if the callbacks or the flags are not valid.
  explicit Backend(const pindown_backend& callbacks);

  struct Failure {
    int error = 0;  // a positive errno, or 0 if nothing failed
    const char* text = nullptr;
  };
  // Fills in the handle and the keys of the region's lookup entry.
  [[nodiscard]] Failure pin(const Region& region) const noexcept;
  // Null if the pinned region may be cached.
  [[nodiscard]] const char* why_not_keep(const Region& region) const noexcept;
  void unpin(const Region& region) const noexcept {
    const NoCancellation uncancellable;
    callbacks_.unpin(callbacks_.context, region.entry->handle());
  }

  [[nodiscard]] const pindown_backend& callbacks() const noexcept { return callbacks_; }
  [[nodiscard]] bool has(uint64_t flag) const noexcept { return (callbacks_.flags & flag) != 0; }
  [[nodiscard]] bool shares_region_limit_with(const Backend& other) const noexcept;
  [[nodiscard]] uint64_t max_length() const noexcept {
    return callbacks_.max_length != 0 ? callbacks_.max_length : UINT64_MAX;
  }

 private:
  pindown_backend callbacks_;
};

}  // namespace pindown::detail
