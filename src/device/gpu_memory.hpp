// The allocations that hold some bytes of a GPU's memory. They are several where the program has mapped
// chunks into reserved addresses.
#pragma once

#include <vector>

#include "device/gpu_driver.hpp"

namespace pindown::detail {

class GpuMemory final : public DeviceMemory {
 public:
  // `first` has the first of the bytes.
  GpuMemory(const GpuDriver& driver, const Allocation& first, Range bytes) : driver_(driver), chunks_{first} {
    while (refusal() == nullptr && extent().end < bytes.end) {
      const uintptr_t next = extent().end;
      chunks_.push_back(
          driver.allocation_at(next).value_or(Allocation{{next, bytes.end}, 0, &kUnidentified}));
    }
  }

  [[nodiscard]] pindown_memory_kind kind() const noexcept override { return driver_.kind(); }
  [[nodiscard]] Range extent() const noexcept override {
    return {chunks_.front().range.begin, chunks_.back().range.end};
  }
  [[nodiscard]] const Refusal* refusal() const noexcept override { return chunks_.back().refusal; }

  [[nodiscard]] bool unchanged(Range bytes) const noexcept override {
    auto chunk = std::ranges::partition_point(
        chunks_, [&](const Allocation& one) { return one.range.end <= bytes.begin; });
    for (; chunk != chunks_.end() && chunk->range.begin < bytes.end; ++chunk) {
      if (driver_.id_at(chunk->range.begin) != chunk->id) return false;
    }
    return true;
  }

  [[nodiscard]] ExportedDmabuf export_dmabuf(Range bytes) const noexcept override {
    return refusal() != &kManagedMemory ? driver_.export_dmabuf(bytes) : ExportedDmabuf();
  }

 private:
  const GpuDriver& driver_;
  std::vector<Allocation> chunks_;
};

}  // namespace pindown::detail
