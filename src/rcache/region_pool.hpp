// A cache's region slots, numbered from 0.
#pragma once

#include <utility>

#include "base/arena.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

class RegionPool {
 public:
  explicit RegionPool(Arena& arena) : arena_(arena) {}

  // Null if there is no memory.
  Region* take() noexcept {
    if (free_ != nullptr) return std::exchange(free_, free_->next_free);
    const size_t slot = ids_ % RegionBlock::kSlots;
    if (slot == 0) {
      void* memory = ids_ < kMostIds ? arena_.allocate(sizeof(RegionBlock), alignof(RegionBlock)) : nullptr;
      if (memory == nullptr) return nullptr;
      block_ = new (memory) RegionBlock;
    }
    block_->offers[slot].id = ids_++;
    block_->regions[slot].offer = &block_->offers[slot];
    return &block_->regions[slot];
  }
  void give(Region& region) noexcept { region.next_free = std::exchange(free_, &region); }

  // Every slot's id is below this.
  [[nodiscard]] uint32_t ids() const { return ids_; }

 private:
  static constexpr uint32_t kMostIds = 1U << 31;

  Arena& arena_;
  RegionBlock* block_ = nullptr;
  Region* free_ = nullptr;
  uint32_t ids_ = 0;
};

}  // namespace pindown::detail
