#include "notify/process_monitor.hpp"

#include <pthread.h>

#include "base/error.hpp"

namespace pindown::detail {
namespace {

std::mutex start_mutex;
std::atomic<ProcessMonitor*> process_monitor = nullptr;

}  // namespace

ProcessMonitor* ProcessMonitor::if_made() noexcept {
  ProcessMonitor* monitor = process_monitor;
  return monitor != nullptr && !monitor->dispatcher.inherited() ? monitor : nullptr;
}

ProcessMonitor& ProcessMonitor::get() {
  static const int registered = pthread_atfork(nullptr, after_fork_in_parent, after_fork_in_child);
  if (registered != 0) fail_errno(registered, "pthread_atfork");
  const std::lock_guard starting(start_mutex);
  if (if_made() == nullptr) process_monitor = new ProcessMonitor;
  return *process_monitor;
}

bool ProcessMonitor::start_hooks() {
  const std::lock_guard starting(start_mutex);
  if (!hooks_) hooks_.emplace(dispatcher, backstop, doubt);
  return hooks_->work();
}

void ProcessMonitor::add_subscription() noexcept {
  const std::lock_guard starting(start_mutex);
  ++subscriptions_;
}

void ProcessMonitor::remove_subscription() noexcept {
  const std::lock_guard starting(start_mutex);
  if (--subscriptions_ == 0) witnesses.close_descriptor();
}

// The child gets copies of pinned pages from Linux 5.9, and of pinned hugetlb pages from 5.12.
void ProcessMonitor::after_fork_in_parent() {
  ProcessMonitor* monitor = if_made();
  if (monitor != nullptr && kernel_is_before("5.12"))
    monitor->dispatcher.report({kAllAddresses, Effect::discard});
}

void ProcessMonitor::after_fork_in_child() {
  new (&start_mutex) std::mutex;
  if (ProcessMonitor* parents = process_monitor) {
    parents->backstop.close_descriptors();
    parents->witnesses.close_descriptor();
  }
}

}  // namespace pindown::detail
