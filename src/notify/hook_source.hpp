// The event source that hears from the hooks in libc, before each call that takes pages away. The hooks are
// never removed, but they report only while this has a user.
#pragma once

#include "notify/dispatcher.hpp"

namespace pindown::detail {

// Its dispatcher must live as long as the process, as a hook may be on its way there.
class HookSource final : public EventSource {
 public:
  static constexpr const char* kBypassed =
      "something in front of libc, such as an allocator, bypasses the hooks (run without it, or "
      "load the pindown module)";

  explicit HookSource(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}

  // Patches libc unless the hooks are in place, and tests them.
  void add_user() override;
  void remove_user() noexcept override;
  // Whether the program's calls reached the hooks in that test.
  [[nodiscard]] bool proved() const noexcept { return proved_; }

  [[nodiscard]] const Refusal* prepare() noexcept override;
  [[nodiscard]] bool suffices_for(const Mapping& mapping, bool promised) const noexcept override;

 private:
  // It needs `starting_`.
  void patch_and_prove();

  Dispatcher& dispatcher_;
  std::mutex starting_;
  size_t users_ = 0;
  std::atomic<bool> proved_ = false;
};

}  // namespace pindown::detail
