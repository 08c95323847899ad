// The event source that hears from the hooks in libc, before each call that takes pages away.
#pragma once

#include <mutex>

#include "notify/dispatcher.hpp"
#include "notify/hooks.hpp"

namespace pindown::detail {

// It must live as long as the process, as the hooks are never removed.
class HookSource final : public EventSource, private HookListener {
 public:
  static constexpr const char* kBypassed =
      "something in front of libc, such as tcmalloc, bypasses the hooks (run without it, or "
      "load the pindown module)";

  explicit HookSource(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  // Patches libc unless the hooks are in place, and tests them. Throws.
  void start();
  // Whether the program's calls reached the hooks in that test.
  [[nodiscard]] bool proved() const noexcept { return proved_; }
  // Whether mappings may go without a hook's announcement.
  [[nodiscard]] bool bypassed() const noexcept { return bypassed_; }
  // Another source has seen that happen. That source moves the counters.
  void note_unannounced_unmap() noexcept {
    if (started_) bypassed_ = true;
  }

  [[nodiscard]] const Refusal* prepare() noexcept override;

 private:
  InFlight::Ticket before_change(Change change) noexcept override { return dispatcher_.begin_change(change); }
  void after_change(InFlight::Ticket ticket) noexcept override { dispatcher_.end_change(ticket); }
  void after_overwrite() noexcept override { dispatcher_.post({kAllAddresses, Effect::unmap}); }

  Dispatcher& dispatcher_;
  std::mutex starting_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> proved_ = false;
  std::atomic<bool> bypassed_ = false;
};

}  // namespace pindown::detail
