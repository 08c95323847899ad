// A dmabuf that the caller has a descriptor of.
//
// It has no address, so the cache files it under a made-up one, above all of the process's own. Two buffers
// may rarely get the same. They then only displace each other, since each hit compares their ids.
#pragma once

#include "device/device_memory.hpp"

namespace pindown::detail {

class CallersDmabuf final : public DeviceMemory {
 public:
  // Throws if the descriptor is not open.
  explicit CallersDmabuf(int descriptor);
  CallersDmabuf(const CallersDmabuf& other)
      : DeviceMemory(), descriptor_(other.descriptor_), id_(other.id_), extent_(other.extent_) {}
  // The made-up addresses of these bytes. Throws unless the buffer has them.
  [[nodiscard]] Range addresses_of(uint64_t offset, size_t length) const;

  [[nodiscard]] pindown_memory_kind kind() const noexcept override { return PINDOWN_MEMORY_DMABUF; }
  [[nodiscard]] DmabufId dmabuf_id() const noexcept override { return id_; }
  [[nodiscard]] Range extent() const noexcept override { return extent_; }
  // False once the caller has closed the descriptor, so that the cache lets the buffer go.
  [[nodiscard]] bool unchanged(Range bytes) const noexcept override;
  [[nodiscard]] ExportedDmabuf export_dmabuf(Range bytes) const noexcept override;

 private:
  int descriptor_;
  DmabufId id_;
  Range extent_;
};

}  // namespace pindown::detail
