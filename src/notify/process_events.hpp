// The process's one dispatcher and its event sources, which start when a subscriber first needs them.
#pragma once

#include "notify/hook_source.hpp"
#include "notify/userfaultfd_source.hpp"

namespace pindown::detail {

class ProcessEvents {
 public:
  // Made at the first call, and again in a forked child. Never destroyed.
  static ProcessEvents& get();

  Dispatcher& dispatcher() { return dispatcher_; }
  HookSource& hooks() { return hooks_; }
  // Starts the source at the first call, or throws.
  UserfaultfdSource& userfaultfd();

 private:
  ProcessEvents() = default;
  static void after_fork_in_child();

  Dispatcher dispatcher_;
  HookSource hooks_{dispatcher_};
  std::optional<UserfaultfdSource> userfaultfd_;
};

}  // namespace pindown::detail
