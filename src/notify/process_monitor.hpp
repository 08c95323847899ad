// The parts that all of a process's subscriptions share, unless they use the module.
#pragma once

#include "notify/hooks/hooks.hpp"
#include "notify/shared/witnesses.hpp"

namespace pindown::detail {

class ProcessMonitor {
 public:
  // Made at the first call, and again in a forked child. Never destroyed.
  static ProcessMonitor& get();
  // Null if this process has not made one.
  static ProcessMonitor* if_made() noexcept;

  // Installs them at the first call. Returns whether they work. Throws.
  bool start_hooks();

  void add_subscription() noexcept;
  void remove_subscription() noexcept;

  Dispatcher dispatcher;
  Doubt doubt{dispatcher};
  Backstop backstop{dispatcher};
  Witnesses witnesses{dispatcher, backstop};

 private:
  ProcessMonitor() = default;
  static void after_fork_in_parent();
  static void after_fork_in_child();

  std::optional<Hooks> hooks_;
  size_t subscriptions_ = 0;
};

}  // namespace pindown::detail
