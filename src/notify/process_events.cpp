#include "notify/process_events.hpp"

#include <pthread.h>

#include "base/error.hpp"

namespace pindown::detail {
namespace {

std::mutex start_mutex;
ProcessEvents* current = nullptr;

}  // namespace

ProcessEvents& ProcessEvents::get() {
  static const int registered = pthread_atfork(nullptr, nullptr, after_fork_in_child);
  if (registered != 0) fail_errno(registered, "pthread_atfork");
  const std::lock_guard starting(start_mutex);
  if (current == nullptr || current->dispatcher_.inherited()) current = new ProcessEvents;
  return *current;
}

void ProcessEvents::after_fork_in_child() {
  new (&start_mutex) std::mutex;
  if (current == nullptr) return;
  current->userfaultfd_.close_descriptors();
  current->files_.close_descriptors();
  current->dispatcher_.close_descriptors();
}

}  // namespace pindown::detail
