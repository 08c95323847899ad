#include "rcache/backend.hpp"

#include <cstdlib>

#include "base/error.hpp"
#include "transport/built_in.hpp"

namespace pindown::detail {
namespace {

constexpr uint64_t kFlags = PINDOWN_BACKEND_UNPINS_ANYWHERE | PINDOWN_BACKEND_CHARGES_USER |
                            PINDOWN_BACKEND_OWN_REGIONS | PINDOWN_BACKEND_LOCKS_MEMORY;

pindown_pin_request request_for(const Region& region) {
  const RegionSpec spec = region.spec();
  return {sizeof(pindown_pin_request), spec.bytes.pointer(), spec.bytes.size(),
          spec.bytes.begin + spec.iova_offset, spec.access};
}

}  // namespace

Backend::Backend(const pindown_backend& callbacks) : callbacks_(callbacks) {
  if ((callbacks.pin == nullptr && callbacks.pin_region == nullptr) || callbacks.unpin == nullptr)
    fail(EINVAL, "the backend needs both pin and unpin");
  if ((callbacks.modes & ~uint64_t{INT32_MAX & ~kRights}) != 0)
    fail(EINVAL, "a backend's modes are bits 5 to 30");
  if ((callbacks.flags & ~kFlags) != 0)
    fail(EINVAL, "pindown_backend.flags has unknown bits 0x", std::hex, callbacks.flags & ~kFlags);
  complete_if_verbs(callbacks_);
  complete_if_uring(callbacks_);
}

Backend::Failure Backend::pin(const Region& region) const noexcept {
  const pindown_pin_request request = request_for(region);
  LookupEntry& entry = *region.entry;
  Failure failure;
  failure.error = std::abs(c_boundary([&] {  // a backend in C++ may throw
    if (callbacks_.pin_region != nullptr)
      return callbacks_.pin_region(callbacks_.context, &request, &entry.handle(), &failure.text);
    return callbacks_.pin(callbacks_.context, request.addr, request.length, request.iova, request.access,
                          &entry.handle());
  }));
  entry.keys() = {};
  if (failure.error == 0 && callbacks_.keys != nullptr)
    callbacks_.keys(callbacks_.context, entry.handle(), &entry.keys().lkey, &entry.keys().rkey);
  return failure;
}

// Two backends of one kind may lie on one device.
bool Backend::shares_region_limit_with(const Backend& other) const noexcept {
  return callbacks_.unpin == other.callbacks_.unpin &&
         (callbacks_.context == other.callbacks_.context || !has(PINDOWN_BACKEND_OWN_REGIONS));
}

const char* Backend::why_not_keep(const Region& region) const noexcept {
  const char* reason =
      callbacks_.why_not_keep != nullptr ? callbacks_.why_not_keep(callbacks_.context) : nullptr;
  if (reason != nullptr || callbacks_.why_not_keep_region == nullptr) return reason;
  const pindown_pin_request request = request_for(region);
  return callbacks_.why_not_keep_region(callbacks_.context, &request, region.entry->handle());
}

}  // namespace pindown::detail
