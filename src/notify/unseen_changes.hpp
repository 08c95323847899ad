// Follows what a stock stack's cache would have made of each change, to count the times that it would have
// been wrong. Where it cannot tell, it counts nothing.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string_view>

#include "notify/change.hpp"
#include "notify/range_set.hpp"

namespace pindown::detail {

// It needs the dispatcher's lock, except where it says otherwise. Safe beneath malloc.
class UnseenChanges {
 public:
  explicit UnseenChanges(Pool<RangeSet::Piece>& pool) noexcept;

  // These two need no lock.
  // A new origin, for the code in this file.
  Origin origin_named(std::string_view name) noexcept;
  [[nodiscard]] bool any() const noexcept { return any_; }

  void note(const Change& change, bool is_watched) noexcept;
  // A change to these pages has ended a cached region.
  void note_end(Range region, Range changed) noexcept;
  // For a request that has missed. Returns whether the stock cache would have served it with old pages.
  bool note_request(Range pages) noexcept;

  struct Source {
    std::array<char, 64> name;
    std::atomic<bool> is_named;
    uint64_t changes;  // to cached regions
  };
  static constexpr size_t kMostSources = 24;
  [[nodiscard]] const std::array<Source, kMostSources>& sources() const noexcept { return sources_; }
  [[nodiscard]] uint64_t stale_requests() const noexcept { return stale_requests_; }

 private:
  void forget_regions_in(Range range) noexcept;

  std::array<Source, kMostSources> sources_{};  // by origin
  std::atomic<size_t> next_source_ = 0;
  std::atomic<bool> any_ = false;
  // By origin, the pages whose latest change a stock stack would have missed.
  std::array<std::optional<RangeSet>, kMostSources> missed_;
  RangeSet stock_regions_;  // that it would still have
  RangeSet stale_pages_;    // within those
  uint64_t stale_requests_ = 0;
};

}  // namespace pindown::detail
