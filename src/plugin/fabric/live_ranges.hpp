// Some of the ranges that are known to be valid, where a hit finds them with no lock.
#pragma once

#include <array>
#include <atomic>

#include "base/range.hpp"

namespace pindown::fabric {

// One thread at a time may change it. Every access is sequentially consistent.
class LiveRanges {
 public:
  [[nodiscard]] bool contains(detail::Range bytes) const noexcept {
    const uint64_t before = changes_;
    const Place& place = places_[index_of(bytes)];
    return place.begin == bytes.begin && place.end == bytes.end && changes_ == before;
  }

  // It takes another's place. No range ends at 0, so a place is never half one and half the other.
  void add(detail::Range bytes) noexcept {
    remove(bytes);
    Place& place = places_[index_of(bytes)];
    place.begin = bytes.begin;
    place.end = bytes.end;
  }
  void remove(detail::Range bytes) noexcept {
    Place& place = places_[index_of(bytes)];
    if (place.end == 0) return;
    place.end = 0;
    ++changes_;
  }

 private:
  static constexpr int kBits = 13;
  struct Place {
    std::atomic<uintptr_t> begin;
    std::atomic<uintptr_t> end;
  };

  static size_t index_of(detail::Range bytes) noexcept {
    return detail::spread(bytes.begin + bytes.end) >> (64 - kBits);
  }

  std::atomic<uint64_t> changes_ = 0;
  std::array<Place, size_t{1} << kBits> places_{};
};

}  // namespace pindown::fabric
