// Calls the caller's pindown_backend, of whichever version.
#pragma once

#include <cerrno>

#include "rcache/region.hpp"

namespace pindown::detail {

inline bool out_of_room(int error) { return error == ENOMEM || error == ENOSPC; }

// Thread-safe. The callbacks may block or allocate, so the caller must not have the cache's lock.
class Backend {
 public:
  // Throws if the callbacks or the flags are not valid.
  explicit Backend(const pindown_backend& callbacks);

  struct Failure {
    int error = 0;  // a positive errno, or 0 if nothing failed
    const char* text = nullptr;
  };
  [[nodiscard]] Failure pin(const Region& region, void*& handle, LookupEntry::Keys& keys) const noexcept;
  // Null if the pinned region may be cached.
  [[nodiscard]] const char* why_not_keep(const Region& region, void* handle) const noexcept;
  void unpin(const Region& region, void* handle) const noexcept;

  // For the first of a cache's domains: it takes on the other's limits, so that each region suits both.
  void limit_to(const Backend& other) noexcept;

  [[nodiscard]] bool pins_on_demand(unsigned access) const noexcept {
    return (access & callbacks_.on_demand_modes) != 0;
  }
  // Whether a pin with these rights may get a page that the process's next write replaces.
  [[nodiscard]] bool may_share_pages(unsigned access) const noexcept {
    return !has(PINDOWN_BACKEND_LONG_TERM_PINS) && (access & kWriteRights) == 0 && !pins_on_demand(access);
  }
  [[nodiscard]] const pindown_backend& callbacks() const noexcept { return callbacks_; }
  [[nodiscard]] bool has(uint64_t flag) const noexcept { return (callbacks_.flags & flag) != 0; }
  [[nodiscard]] bool shares_region_limit_with(const Backend& other) const noexcept;
  [[nodiscard]] uint64_t max_length() const noexcept {
    return callbacks_.max_length != 0 ? callbacks_.max_length : UINT64_MAX;
  }

 private:
  Failure call_pin(const pindown_pin_request& request, void*& handle) const noexcept;

  pindown_backend callbacks_;
};

}  // namespace pindown::detail
