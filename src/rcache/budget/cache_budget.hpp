// One cache's limits, and what it has pinned.
#pragma once

#include <pindown/pindown.h>

#include <optional>

#include "rcache/budget/automatic_limit.hpp"
#include "rcache/cache_lock.hpp"

namespace pindown::detail {

// A limit on bytes, or on regions, as it stands at one moment.
struct Limit {
  enum class Kind : uint8_t {
    hard,       // an acquire fails rather than pass it
    soft,       // held regions may pass it
    automatic,  // soft, and chosen by the library
  };
  Kind kind;
  uint64_t most;
  uint64_t reserve = 0;  // the room that idle regions keep, however much is held

  // Whether a region of this `size` may be cached. `used` includes it, and `idle` does not. The reserve lets
  // the cache pass a limit that the user has set only when held regions alone do.
  [[nodiscard]] bool allows(uint64_t used, uint64_t idle, uint64_t size) const {
    if (used <= most) return true;
    return kind != Kind::hard && (kind == Kind::automatic || used - idle > most) && idle + size <= reserve;
  }
  [[nodiscard]] bool forbids(uint64_t used) const { return kind == Kind::hard && used > most; }
};

struct Limits {
  Limit bytes;
  Limit regions;

  [[nodiscard]] bool allow(Amount used, Amount idle, Amount size) const {
    return bytes.allows(used.bytes, idle.bytes, size.bytes) &&
           regions.allows(used.regions, idle.regions, size.regions);
  }
  [[nodiscard]] bool forbid(Amount used) const {
    return bytes.forbids(used.bytes) || regions.forbids(used.regions);
  }
};

// It needs the cache's lock, except where it says otherwise.
class CacheBudget {
 public:
  static constexpr uint64_t kMostRegions = 4'000'000;

  // `settings` comes from read_settings.
  CacheBudget(const pindown_options& settings, const pindown_backend& backend);

  void join(ProcessBudget& process, ProcessBudget::Member& member) noexcept;
  // It waits for other caches' calls to this one, so the caller must not have the lock.
  void leave() noexcept;
  // In a forked child, where nothing is pinned and the process's budget is another.
  void forget_parent() noexcept;

  void charge(Amount amount) noexcept;
  void refund(Amount amount) noexcept;
  // Regions that are being pinned or unpinned count too.
  [[nodiscard]] Amount used() const noexcept { return used_; }

  [[nodiscard]] Limits limits() const noexcept;
  // The limits if no other cache had anything pinned.
  [[nodiscard]] Amount ceiling() const noexcept;
  // The limits of a cache that is alone in its process.
  [[nodiscard]] Amount configured() const noexcept { return {bytes_.most, regions_.most}; }
  // How many regions the cache's structures should have room for. It needs no lock.
  [[nodiscard]] size_t expected_regions() const noexcept { return expected_regions_; }
  // The bytes beyond which an acquire fails, by a hard limit or the system's.
  [[nodiscard]] uint64_t wall() const noexcept;
  // Whether a limit binds in which the kernel charges a pin for the whole of each huge page.
  [[nodiscard]] bool counts_huge_pages() const noexcept;

  // These bring an automatic limit up to date when that is due. They return whether it has fallen.
  bool look_at_a_miss_unlocking(CacheLock& lock, uint64_t bytes, bool is_full) noexcept;
  bool look_at_rest_unlocking(CacheLock& lock) noexcept;

  // Whether the limit on bytes is a share of the process's, and if so, the terms and the share.
  [[nodiscard]] bool shared() const noexcept { return automatic_.has_value(); }
  [[nodiscard]] const ProcessBudget::Terms& terms() const noexcept { return terms_; }
  [[nodiscard]] ProcessBudget::Share share() const noexcept;
  // Null unless the cache has joined.
  [[nodiscard]] ProcessBudget* process() const noexcept { return process_; }

 private:
  bool look_unlocking(CacheLock& lock, AutomaticLimit::Look look) noexcept;

  Limit bytes_;
  Limit regions_;
  const uint64_t backend_flags_;
  uint64_t pin_limit_;
  size_t expected_regions_;
  std::optional<AutomaticLimit> automatic_;
  ProcessBudget::Terms terms_;
  std::atomic<ProcessBudget*> process_ = nullptr;
  std::atomic<bool> has_left_ = false;
  ProcessBudget::Member* member_ = nullptr;
  Amount used_;
};

}  // namespace pindown::detail
