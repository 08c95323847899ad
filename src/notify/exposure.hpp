// Which memory is exposed to the race with a raw unmap, so that a hit in it must probe.
//
// The kernel frees an address before it reports the unmap. Another thread can map the address and acquire it
// in between. A hooked mmap notices that, so the race needs a raw unmap and then a raw mmap. Memory that was
// mapped through a hook is taken to be safe, until the program shows that it maps such memory again raw.
#pragma once

#include <atomic>

#include "notify/change.hpp"
#include "notify/probing.hpp"
#include "notify/range_set.hpp"

namespace pindown::detail {

// It needs the dispatcher's lock, except in `probing`.
class Exposure {
 public:
  explicit Exposure(Pool<RangeSet::Piece>& pool) : hook_made_(pool), raw_unmapped_(pool) {}

  // It never goes down.
  [[nodiscard]] Probing probing() const noexcept { return probing_; }
  void raise(Probing least) noexcept { probing_ = std::max(probing(), least); }
  [[nodiscard]] bool exposed(Range range) const noexcept { return !hook_made_.contains(range); }

  // While the hooks do not report, every unmap looks raw, and nothing is learned from it.
  void set_hooks_reporting(bool reporting) noexcept {
    hooks_reporting_ = reporting;
    hook_made_.clear();
    raw_unmapped_.clear();
  }

  void note_hooked_map(Range range) noexcept {
    hook_made_.add(range);
    raw_unmapped_.erase(range);
  }
  void note(const Change& change) noexcept {
    if (change.effect == Effect::discard || !hooks_reporting_) return;
    if (change.raw) {
      raise(Probing::exposed);
      hook_made_.for_each_overlap(change.range, [&](Range piece) {
        if (!raw_unmapped_.add(piece.intersection(change.range))) raise(Probing::always);
      });
    }
    hook_made_.erase_at_least(change.range);
  }
  void note_watch(Range range) noexcept {
    if (raw_unmapped_.overlaps(range)) raise(Probing::always);
  }

 private:
  std::atomic<Probing> probing_ = Probing::never;
  bool hooks_reporting_ = false;
  RangeSet hook_made_;
  RangeSet raw_unmapped_;  // was made through a hook and unmapped raw, and no hook has mapped it since
};

}  // namespace pindown::detail
