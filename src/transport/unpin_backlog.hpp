// Buffers that have left a ring's table and are still pinned.
//
// Before Linux 6.13, io_uring unpins removed buffers in order, and one pending request on a fixed buffer or
// file holds back all that are removed after it began. Before 6.4 each unpin also comes a second late.
//
// A buffer's tag would tell when it is free, but by a completion in the program's own queue, which the
// program does not expect. So we add a page of our own to the table and remove it. When that is free, so is
// every buffer that was removed before it.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>

#include "transport/unpin_marker.hpp"

namespace pindown::detail {

// Thread-safe.
class UnpinBacklog {
 public:
  // `add_and_remove` passes a buffer through the ring's table, and returns 0 or a negative errno.
  explicit UnpinBacklog(std::function<int(iovec)> add_and_remove)
      : add_and_remove_(std::move(add_and_remove)) {}

  // After a buffer's removal.
  void add(uint64_t bytes) noexcept { after_marker_ += bytes; }
  // With `wait`, it gives the kernel, and requests that are about to complete, the time that they need.
  uint64_t still_pinned(bool wait) noexcept;

  static constexpr std::chrono::milliseconds kPatience{1500};

 private:
  using Clock = std::chrono::steady_clock;

  void look() noexcept;
  bool place_marker() noexcept;

  const std::function<int(iovec)> add_and_remove_;
  std::mutex mutex_;
  UnpinMarker marker_;
  uint64_t before_marker_ = 0;  // bytes that are free once the marker is
  std::atomic<uint64_t> after_marker_ = 0;
  Clock::time_point marked_at_;
  bool marker_refused_ = false;  // the pin limit had no room for the last one
  bool stuck_ = false;           // the bytes before the marker have outlasted our patience
};

}  // namespace pindown::detail
