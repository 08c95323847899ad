// A userfaultfd that reports unmaps, moves and discards. It write-protects nothing, so it sees no fault.
#pragma once

#include <optional>

#include "base/system.hpp"
#include "notify/change.hpp"

namespace pindown::detail {

class Userfaultfd {
 public:
  Userfaultfd();  // throws, saying how to get one
  Userfaultfd(const Userfaultfd&) = delete;
  Userfaultfd& operator=(const Userfaultfd&) = delete;
  ~Userfaultfd();

  [[nodiscard]] bool watch(Range range) const noexcept;
  // Older kernels let this end another userfaultfd's watch, so pass only ranges known to be ours.
  void unwatch(Range range) const noexcept;

  // The probe: whether some thread has changed a watched mapping and is yet to return from that call.
  [[nodiscard]] bool event_in_flight() const noexcept;

  // Blocks until there is an event. False if the program has closed the descriptor.
  [[nodiscard]] bool wait() const noexcept;
  // Takes the oldest event, which lets the thread that caused it go on.
  [[nodiscard]] std::optional<Change> read() const noexcept;

  // For a forked child, where the descriptor still refers to the parent's memory.
  void close() noexcept;

 private:
  [[nodiscard]] bool still_ours() const noexcept;

  Descriptor fd_;
  Descriptor::Identity identity_;
  Range probe_page_;
};

}  // namespace pindown::detail
