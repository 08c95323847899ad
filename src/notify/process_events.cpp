#include "notify/process_events.hpp"

#include <pthread.h>

#include "base/blocked_signals.hpp"
#include "base/error.hpp"

namespace pindown::detail {
namespace {

// The child gets copies of pinned pages from Linux 5.9, and of pinned hugetlb pages from 5.12.
const bool fork_shares_pinned_pages = kernel_is_before("5.12");

std::mutex start_mutex;
std::atomic<ProcessEvents*> current = nullptr;
constinit thread_local ProcessEvents* forking [[gnu::tls_model("initial-exec")]] = nullptr;

}  // namespace

ProcessEvents& ProcessEvents::get() {
  static const int registered = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  if (registered != 0) fail_errno(registered, "pthread_atfork");
  const std::lock_guard starting(start_mutex);
  if (current == nullptr || current.load()->dispatcher_.inherited()) current = new ProcessEvents;
  return *current;
}

void ProcessEvents::before_fork() {
  ProcessEvents* events = current;
  forking = events != nullptr && !events->dispatcher_.inherited() ? events : nullptr;
  if (forking == nullptr) return;
  const BlockedSignals blocked;
  forking->dispatcher_.before_fork();
}

void ProcessEvents::after_fork_in_parent() {
  if (forking == nullptr) return;
  forking->dispatcher_.after_fork_in_parent();
  if (!fork_shares_pinned_pages) return;
  const BlockedSignals blocked;
  forking->dispatcher_.after_write_protection(kAllAddresses);
}

void ProcessEvents::after_fork_in_child() {
  new (&start_mutex) std::mutex;
  ProcessEvents* events = current;
  if (events == nullptr) return;
  events->userfaultfd_.close_descriptors();
  events->files_.close_descriptors();
  events->dispatcher_.close_descriptors();
}

}  // namespace pindown::detail
