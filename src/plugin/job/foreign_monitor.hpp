// A monitor for a cache that is not ours: UCX's, or libfabric's.
#pragma once

#include <pindown/monitor.h>

#include <array>
#include <atomic>
#include <span>

#include "base/range.hpp"
#include "plugin/entries.h"

namespace pindown::job {

// It lasts as long as the process. A forked child must make a new one in its place. Nothing here throws.
class PINDOWN_EXPORT ForeignMonitor {
 public:
  static pindown_options options() noexcept;
  // Does nothing if it runs already. After a failure, pindown_last_error says why. Not thread-safe.
  bool start() noexcept;

  // The counter, after the probe that a hit in these bytes may need.
  [[nodiscard]] uint64_t count_for(detail::Range bytes) const noexcept {
    return pindown_monitor_count(monitor_, bytes.pointer(), bytes.size());
  }
  // The same, for a hit that has had its probe.
  [[nodiscard]] uint64_t count() const noexcept { return __atomic_load_n(&counter_, __ATOMIC_ACQUIRE); }
  // If so, the probe takes time in proportion to the bytes.
  [[nodiscard]] bool may_be_shared(detail::Range bytes) const noexcept {
    return bytes.begin < shared_end_.load(std::memory_order_relaxed) &&
           bytes.end > shared_begin_.load(std::memory_order_relaxed);
  }

  // Hands over every notification, and returns the count up to which they go. One thread at a time may call
  // it.
  template <typename Deliver>
  uint64_t fetch(Deliver deliver) noexcept {
    const uint64_t before = count();
    std::array<pindown_notification, 16> changes{};
    for (size_t got = changes.size(); got == changes.size();) {
      got = get(changes);
      for (const pindown_notification& change : std::span(changes).first(got)) deliver(change);
    }
    return before;
  }

  // Returns null, or why the bytes cannot be watched. That text lasts until the thread's next call.
  [[nodiscard]] const char* watch(detail::Range bytes, const void* cookie) noexcept;
  void unwatch(const void* cookie) noexcept;

 private:
  size_t get(std::span<pindown_notification> changes) noexcept;
  void note_kind() noexcept;
  void note_shared(detail::Range bytes) noexcept;

  uint64_t counter_ = 0;
  // All shared watches lie between these addresses. The span only grows.
  std::atomic<uintptr_t> shared_begin_ = UINTPTR_MAX;
  std::atomic<uintptr_t> shared_end_ = 0;
  pindown_monitor* monitor_ = nullptr;
};

}  // namespace pindown::job
