// A userfaultfd that reports unmaps, moves and discards. It write-protects nothing, so it sees no fault.
#pragma once

#include "base/descriptor.hpp"
#include "base/range.hpp"

namespace pindown::detail {

// The constant calls are safe at any time, and give the kernel's result: -EBADF while it is closed, or once
// the program has taken the descriptor.
class Userfaultfd {
 public:
  // Throws, saying how to get one. The caller must close it even then.
  void open();
  // If a thread reads the events, it gets a last one, for the probe page, and this waits for that read.
  void close() noexcept;
  // For a forked child, where the descriptor still refers to the parent's memory.
  void close_descriptor() noexcept { fd_ = Descriptor(); }

  [[nodiscard]] long arm(Range range) const noexcept;
  // Older kernels let this end another userfaultfd's watch, so pass only ranges known to be ours.
  void disarm(Range range) const noexcept;
  // The probe: -EAGAIN if some thread has changed a watched mapping and is yet to return from that call.
  [[nodiscard]] long probe() const noexcept;

  [[nodiscard]] const Descriptor& descriptor() const noexcept { return fd_; }
  [[nodiscard]] Range probe_page() const noexcept { return pages_of(probe_page_.load(), 1); }

 private:
  Descriptor fd_;
  std::atomic<void*> probe_page_ = nullptr;
};

}  // namespace pindown::detail
