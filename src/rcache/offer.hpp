// The part of a region that a hit reads, and what the C API's pindown_region points to. With many regions a
// hit's time is that of its cache misses. So an offer is one word, and each other thing that a holder may
// want is in a dense array of its own, a fixed distance away.
#pragma once

#include <atomic>

#include "rcache/shape.hpp"

struct pindown_region {};

namespace pindown::detail {

struct Region;

// Valid as zeroed memory, which is withdrawn.
class Offer : public pindown_region {
 public:
  static constexpr size_t kMost = size_t{1} << 22;  // the length of each array
  static constexpr size_t kArrays = 4;
  struct Keys {
    uint32_t lkey;
    uint32_t rkey;
  };

  [[nodiscard]] void*& handle() const { return beside<void*, 1>(); }
  [[nodiscard]] Keys& keys() const { return beside<Keys, 2>(); }
  [[nodiscard]] Region& region() const { return *beside<Region*, 3>(); }
  void belong_to(Region& region) { beside<Region*, 3>() = &region; }

  // The store pairs with the loads below, and publishes the region's other fields.
  void open(const Shape& shape) noexcept {
    const bool plain = shape.delta == 0 && (shape.access & ~kRights) == 0 && shape.range.end <= kEndMask;
    const uint64_t units = std::min<uint64_t>(shape.range.size() >> kUnitBits, UINT16_MAX);
    const uint64_t extent = plain ? units << kSizeShift | shape.range.end : 0;
    word_.store(extent | static_cast<uint8_t>(~(shape.access & kRights)), std::memory_order_release);
  }
  void withdraw() noexcept { word_.store(0, std::memory_order_relaxed); }
  [[nodiscard]] bool withdrawn() const noexcept { return word_.load(std::memory_order_acquire) == 0; }

  // The word has no room for modes, for an iova, or for more than a region's last 256 MiB. So the region
  // itself may serve what this refuses.
  [[nodiscard]] bool serves(const Use& use) const noexcept {
    const uint64_t word = word_.load(std::memory_order_acquire);
    const auto denied = static_cast<unsigned>(static_cast<int8_t>(word));  // the sign denies every mode
    return use.delta == 0 && (use.access & denied) == 0 &&
           use.within(word & kEndMask, word >> kSizeShift << kUnitBits);
  }

 private:
  // From the top: the size in units of 4 KiB, the end, and a byte of the rights that are not granted.
  static constexpr int kSizeShift = 48;
  static constexpr int kUnitBits = 12;
  static constexpr uint64_t kEndMask = (uint64_t{1} << kSizeShift) - (1 << kUnitBits);

  template <typename T, size_t array>
  [[nodiscard]] T& beside() const {
    static_assert(sizeof(T) == sizeof(Offer) && array < kArrays);  // NOLINT(*-sizeof-expression)
    return *reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(this) + array * kMost * sizeof(Offer));
  }

  std::atomic<uint64_t> word_;
};

}  // namespace pindown::detail
