// The one word of a region that a hit reads. The C API's pindown_region points to it.
//
// With many regions, a hit's time is that of its cache misses. So entries form a dense array, and the
// handles, keys and regions form three more, parallel to it. A hit can fetch from all at once, and only what
// it uses.
#pragma once

#include <atomic>

#include "rcache/region_spec.hpp"

struct pindown_region {};

namespace pindown::detail {

struct Region;

// Valid as zeroed memory, which is a closed entry. Only the holder of the cache's lock changes one.
class LookupEntry : public pindown_region {
 public:
  // A block is the four arrays, one after another.
  static constexpr size_t kPerBlock = 4096;
  static constexpr size_t kArrayBytes = kPerBlock * sizeof(uint64_t);
  static constexpr size_t kBlockBytes = 4 * kArrayBytes;
  struct Keys {
    uint32_t lkey;
    uint32_t rkey;
  };

  [[nodiscard]] void*& handle() const { return in_array<void*, 1>(); }
  [[nodiscard]] Keys& keys() const { return in_array<Keys, 2>(); }
  [[nodiscard]] Region& region() const { return *in_array<Region*, 3>(); }
  void belong_to(Region& region) { in_array<Region*, 3>() = &region; }

  // Starts serving hits, with releases reported. The store pairs with the loads below, and publishes the
  // region's other fields. With `own_check`, each hit goes on to the region.
  void open(const RegionSpec& spec, bool own_check = false) noexcept {
    const Range bytes = spec.bytes;
    const bool fits_the_word =
        !own_check && spec.iova_offset == 0 && (spec.access & ~kRights) == 0 && (bytes.end & ~kEndMask) == 0;
    const uint64_t units = std::min<uint64_t>(bytes.size() >> kUnitBits, UINT16_MAX);
    const uint64_t extent = fits_the_word ? units << kSizeShift | bytes.end : 0;
    word_.store(extent | static_cast<uint8_t>(~(spec.access & kRights)), std::memory_order_release);
  }
  // From now each hit goes on to the region, as if it had been opened with `own_check`.
  void leave_to_region() noexcept {
    word_.store(word_.load(std::memory_order_relaxed) & ((1 << kUnitBits) - 1), std::memory_order_release);
  }
  void close() noexcept { word_.store(0, std::memory_order_relaxed); }
  [[nodiscard]] bool closed() const noexcept { return word_.load(std::memory_order_acquire) == 0; }

  // A reported release takes the cache's lock, so that the cache learns when the region becomes idle. The
  // releases of a closed entry are always reported.
  void report_releases(bool report) noexcept {
    const uint64_t word = word_.load(std::memory_order_relaxed);
    word_.store(report ? word & ~kUnreported : word | kUnreported, std::memory_order_release);
  }
  [[nodiscard]] bool reports_releases() const noexcept {
    return (word_.load(std::memory_order_relaxed) & kUnreported) == 0;
  }

  // The release of a watched file's region must look at the file's flag.
  void check_releases() noexcept {
    word_.store(word_.load(std::memory_order_relaxed) | kChecked, std::memory_order_release);
  }
  [[nodiscard]] bool releases_are_plain() const noexcept {
    return (word_.load(std::memory_order_relaxed) & (kUnreported | kChecked)) == kUnreported;
  }

  // The word has no room for modes, for an iova, or for more than a region's last 256 MiB. So the region
  // itself may serve what this refuses.
  [[nodiscard]] bool serves(const Transfer& transfer) const noexcept {
    const uint64_t word = word_.load(std::memory_order_acquire);
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): extending the sign denies every mode
    const auto denied = static_cast<unsigned>(static_cast<int8_t>(word));
    return transfer.iova_offset == 0 && (transfer.access & denied) == 0 &&
           transfer.within(word & kEndMask, word >> kSizeShift << kUnitBits);
  }

 private:
  // Bits 48 to 63 are the size in units of 4 KiB, 12 to 47 the end, and 0 to 7 the rights that are denied.
  static constexpr int kSizeShift = 48;
  static constexpr int kUnitBits = 12;
  static constexpr uint64_t kEndMask = (uint64_t{1} << kSizeShift) - (1 << kUnitBits);
  static constexpr uint64_t kUnreported = 1 << 8;
  static constexpr uint64_t kChecked = 1 << 9;

  template <typename T, size_t array>
  [[nodiscard]] T& in_array() const {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    static_assert(sizeof(T) == sizeof(LookupEntry));
    return *reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(this) + array * kArrayBytes);
  }

  std::atomic<uint64_t> word_;
};

}  // namespace pindown::detail
