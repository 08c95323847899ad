// What a hit reads of a region. The C API's pindown_region points to it, and <pindown/inline.h> has its
// layout.
//
// With many regions, a hit's time is that of its cache misses. So each field has a dense array of its own. A
// hit can fetch from all at once, and only what it uses.
#pragma once

#include <atomic>

#include "rcache/region_spec.hpp"

struct pindown_region {};

namespace pindown::detail {

struct Region;

// Valid as zeroed memory, which is a closed entry. Only the holder of the cache's lock changes one.
class LookupEntry : public pindown_region {
 public:
  // A block is the six arrays, one after another.
  static constexpr size_t kPerBlock = PINDOWN_INLINE_ARRAY;
  static constexpr size_t kWordsInABlock = 6 * kPerBlock;
  static constexpr size_t kBlockBytes = kWordsInABlock * sizeof(uint64_t);
  struct Keys {
    uint32_t lkey;
    uint32_t rkey;
  };

  [[nodiscard]] void*& handle() const { return in_array<void*, PINDOWN_INLINE_HANDLES>(); }
  [[nodiscard]] Keys& keys() const { return in_array<Keys, PINDOWN_INLINE_KEYS>(); }
  [[nodiscard]] Region& region() const { return *in_array<Region*, kRegions>(); }
  void belong_to(Region& region) { in_array<Region*, kRegions>() = &region; }

  // Starts serving what lies within `whole`, with releases reported. The last store pairs with each load of
  // the state, and publishes the region's other fields. With `own_check`, each hit goes on to the region.
  //
  // The state counts whole pages back from the end, up to 1 TiB. So the region itself may serve more.
  void open(const Transfer& whole, bool own_check = false) noexcept {
    in_array<Word, PINDOWN_INLINE_ENDS>().store(whole.bytes().end, std::memory_order_relaxed);
    if (whole.iova_offset != 0)
      in_array<Word, PINDOWN_INLINE_IOVA_OFFSETS>().store(whole.iova_offset, std::memory_order_relaxed);
    set((own_check ? 0 : size_bits(whole.length)) | kOpen | (whole.iova_offset != 0 ? kHasIova : 0) |
        whole.access);
  }
  // Ends the `own_check` of an open entry.
  void serve(size_t length) noexcept { set(state() | size_bits(length)); }
  void close() noexcept { state_.store(0, std::memory_order_relaxed); }
  [[nodiscard]] bool closed() const noexcept { return state_.load(std::memory_order_acquire) == 0; }

  // A reported release takes the cache's lock, so that the cache learns when the region becomes idle. The
  // releases of a closed entry are always reported.
  void report_releases(bool report) noexcept {
    const uint64_t reported = state() & ~kPlainRelease;
    set(report ? reported : reported | kPlainRelease);
  }
  [[nodiscard]] bool reports_releases() const noexcept { return (state() & kPlainRelease) == 0; }

 private:
  using Word = std::atomic<uint64_t>;
  static constexpr size_t kRegions = 5 * kPerBlock;
  static constexpr uint64_t kMostPages = UINT64_MAX >> PINDOWN_INLINE_PAGES;
  static constexpr uint64_t kHasIova = uint64_t{1} << PINDOWN_INLINE_HAS_IOVA;
  static constexpr uint64_t kPlainRelease = uint64_t{1} << PINDOWN_INLINE_PLAIN_RELEASE;
  static constexpr uint64_t kOpen = kPlainRelease << 1;  // a hit does not read this bit

  static uint64_t size_bits(size_t length) noexcept {
    return std::min<uint64_t>(length >> PINDOWN_INLINE_4K, kMostPages) << PINDOWN_INLINE_PAGES;
  }
  [[nodiscard]] uint64_t state() const noexcept { return state_.load(std::memory_order_relaxed); }
  void set(uint64_t state) noexcept { state_.store(state, std::memory_order_release); }

  template <typename T, size_t words>
  [[nodiscard]] T& in_array() const {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer
    static_assert(sizeof(T) == sizeof(LookupEntry));
    return *reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(this) + words * sizeof(LookupEntry));
  }

  Word state_;
};

}  // namespace pindown::detail
