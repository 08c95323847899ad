// A cache's regions, each with its offer for good.
#pragma once

#include <span>

#include "base/arena.hpp"
#include "base/reservation.hpp"
#include "rcache/region.hpp"

namespace pindown::detail {

class RegionPool {
 public:
  // Offer 0 stands for no region. It serves nothing and is never withdrawn, so a hit needs no test for it.
  explicit RegionPool(Arena& arena) : regions_(arena) {
    Region* none = take();
    if (none == nullptr) throw std::bad_alloc();
    none->offer->open({});
  }

  // Null if there is no memory.
  Region* take() noexcept {
    Region* region = regions_.take();
    if (region == nullptr || region->offer != nullptr || add_offer(*region)) return region;
    give(*region);
    return nullptr;
  }
  void give(Region& region) noexcept { regions_.give(&region); }

  // Of every region so far.
  [[nodiscard]] std::span<Offer> offers() const {
    return {static_cast<Offer*>(arrays_.range().pointer()), count_};
  }

 private:
  static constexpr size_t kArrayBytes = Offer::kMost * sizeof(Offer);

  bool add_offer(Region& region) noexcept {
    const size_t used = offers().size_bytes();
    if (used == kArrayBytes) return false;
    for (size_t array = 0; used % Reservation::kStep == 0 && array < Offer::kArrays; ++array) {
      if (!arrays_.open_step(array * kArrayBytes + used)) return false;
    }
    ++count_;
    region.offer = &offers().back();
    region.offer->belong_to(region);
    return true;
  }

  Reservation arrays_{Offer::kArrays * kArrayBytes};
  Pool<Region> regions_;
  size_t count_ = 0;
};

}  // namespace pindown::detail
