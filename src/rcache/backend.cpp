#include "rcache/backend.hpp"

#include <cstdlib>

#include "base/error.hpp"
#include "device/device_memory.hpp"
#include "rcache/observed.hpp"
#include "transport/built_in.hpp"

namespace pindown::detail {
namespace {

constexpr uint64_t kFlags = PINDOWN_BACKEND_UNPINS_ANYWHERE | PINDOWN_BACKEND_CHARGES_USER |
                            PINDOWN_BACKEND_OWN_REGIONS | PINDOWN_BACKEND_LOCKS_MEMORY |
                            PINDOWN_BACKEND_TAKES_DMABUF | PINDOWN_BACKEND_LONG_TERM_PINS;

pindown_pin_request request_for(const Region& region) {
  const RegionSpec spec = region.spec();
  const pindown_memory_kind memory =
      region.device() != nullptr ? region.device()->kind() : PINDOWN_MEMORY_HOST;
  return {sizeof(pindown_pin_request),
          memory != PINDOWN_MEMORY_DMABUF ? spec.bytes.pointer() : nullptr,
          spec.bytes.size(),
          spec.bytes.begin + spec.iova_offset,
          spec.access,
          memory,
          0,
          -1};
}

}  // namespace

Backend::Backend(const pindown_backend& callbacks) : callbacks_(callbacks) {
  if ((callbacks.pin == nullptr && callbacks.pin_region == nullptr) || callbacks.unpin == nullptr)
    fail(EINVAL, "the backend needs both pin and unpin");
  if ((callbacks.modes & ~uint64_t{INT32_MAX & ~kRights}) != 0)
    fail(EINVAL, "a backend's modes are bits 5 to 30");
  if ((callbacks.flags & ~kFlags) != 0)
    fail(EINVAL, "pindown_backend.flags has unknown bits 0x", std::hex, callbacks.flags & ~kFlags);
  if ((callbacks.on_demand_modes & ~callbacks.modes) != 0)
    fail(EINVAL, "a backend's on_demand_modes must be among its modes");
  if (has(PINDOWN_BACKEND_TAKES_DMABUF) && callbacks.pin_region == nullptr)
    fail(EINVAL, "a backend that takes dmabufs needs pin_region");
  expand_built_in(callbacks_);
}

void Backend::limit_to(const Backend& other) noexcept {
  constexpr uint64_t kOnlyIfBoth =
      PINDOWN_BACKEND_UNPINS_ANYWHERE | PINDOWN_BACKEND_OWN_REGIONS | PINDOWN_BACKEND_LONG_TERM_PINS;
  callbacks_.flags &= other.callbacks_.flags | ~kOnlyIfBoth;
  callbacks_.flags |= other.callbacks_.flags & PINDOWN_BACKEND_CHARGES_USER;
  callbacks_.modes &= other.callbacks_.modes;
  callbacks_.max_length = std::min(max_length(), other.max_length());
  // Less one, so that 0, which is no limit, is the most.
  callbacks_.max_regions = std::min(callbacks_.max_regions - 1, other.callbacks_.max_regions - 1) + 1;
}

Backend::Failure Backend::call_pin(const pindown_pin_request& request, void*& handle) const noexcept {
  Failure failure;
  const auto call = [&] {
    if (callbacks_.pin_region != nullptr)
      return callbacks_.pin_region(callbacks_.context, &request, &handle, &failure.text);
    return callbacks_.pin(callbacks_.context, request.addr, request.length, request.iova, request.access,
                          &handle);
  };
  observed([&] { failure.error = std::abs(c_boundary(call)); },  // a backend in C++ may throw
           [&](const pindown_observer& observer, uint64_t time) {
             observer.pinned(reinterpret_cast<uintptr_t>(request.addr),
                             failure.error == 0 ? request.length : 0, time);
           });
  return failure;
}

void Backend::unpin(const Region& region, void* handle) const noexcept {
  const NoCancellation uncancellable;
  observed([&] { callbacks_.unpin(callbacks_.context, handle); },
           [&](const pindown_observer& observer, uint64_t time) {
             observer.unpinned(region.begin, region.end_cause, time);
           });
}

// A GPU's memory goes as a dmabuf if it can, and else by its address, which needs the peer-memory module.
Backend::Failure Backend::pin(const Region& region, void*& handle, LookupEntry::Keys& keys) const noexcept {
  const pindown_pin_request request = request_for(region);
  Failure failure{EOPNOTSUPP, "the backend takes no dmabuf"};
  if (region.device() != nullptr && has(PINDOWN_BACKEND_TAKES_DMABUF)) {
    const ExportedDmabuf dmabuf = region.device()->export_dmabuf(region.spec().bytes);
    pindown_pin_request as_dmabuf = request;
    as_dmabuf.dmabuf_offset = dmabuf.offset;
    as_dmabuf.dmabuf_fd = dmabuf.file.get();
    failure = dmabuf.file ? call_pin(as_dmabuf, handle) : Failure{EBADF, "the dmabuf's descriptor is gone"};
  }
  if (failure.error != 0 && !out_of_room(failure.error) && request.memory != PINDOWN_MEMORY_DMABUF) {
    failure = call_pin(request, handle);
    if (failure.error == EFAULT && request.memory != PINDOWN_MEMORY_HOST)
      failure.text =
          "the range is a GPU's, which needs an RDMA device that takes dmabufs, or the peer-memory module";
  }
  keys = {};
  if (failure.error == 0 && callbacks_.keys != nullptr)
    callbacks_.keys(callbacks_.context, handle, &keys.lkey, &keys.rkey);
  return failure;
}

// Two backends of one kind may lie on one device.
bool Backend::shares_region_limit_with(const Backend& other) const noexcept {
  return callbacks_.unpin == other.callbacks_.unpin &&
         (callbacks_.context == other.callbacks_.context || !has(PINDOWN_BACKEND_OWN_REGIONS));
}

const char* Backend::why_not_keep(const Region& region, void* handle) const noexcept {
  const char* reason =
      callbacks_.why_not_keep != nullptr ? callbacks_.why_not_keep(callbacks_.context) : nullptr;
  if (reason != nullptr || callbacks_.why_not_keep_region == nullptr) return reason;
  const pindown_pin_request request = request_for(region);
  return callbacks_.why_not_keep_region(callbacks_.context, &request, handle);
}

}  // namespace pindown::detail
