// The event source that hears from the kernel: a userfaultfd, and the reader thread that takes its events.
#pragma once

#include <functional>

#include "notify/dispatcher.hpp"
#include "notify/userfaultfd.hpp"

namespace pindown::detail {

// It must live as long as the process, as the reader does.
class UserfaultfdSource final : public EventSource {
 public:
  // The reader calls `on_unannounced_unmap` for an unmap that no hook has announced. Throws.
  UserfaultfdSource(Dispatcher& dispatcher, std::function<void()> on_unannounced_unmap);

  // The probe: waits until every change already made has moved the counters. False if it gave up.
  [[nodiscard]] bool await_events() const noexcept;
  // For a forked child, where the descriptor still refers to the parent's memory.
  void close_descriptor() noexcept { userfaultfd_.close(); }

  [[nodiscard]] bool needs_watches() const noexcept override { return true; }
  [[nodiscard]] const Refusal* watch(Range mapping) noexcept override;
  void unwatch(Range mapping) noexcept override;
  void await_counted_changes() const noexcept override;

 private:
  void read_events() noexcept;

  Dispatcher& dispatcher_;
  const std::function<void()> on_unannounced_unmap_;
  Userfaultfd userfaultfd_;
  std::atomic<unsigned> reads_ = 0;  // odd from when the reader moves the counters until it has posted
  std::atomic<bool> lost_ = false;   // the program has closed the descriptor
};

}  // namespace pindown::detail
