// The monitor's sources, and the way from them to the views. monitor_watches.cpp has the views' calls.
#include "notify/monitor.hpp"

#include <pthread.h>

#include <mutex>

#include "base/error.hpp"
#include "base/thread.hpp"

namespace pindown::detail {
namespace {

std::mutex start_mutex;
Monitor* current = nullptr;

}  // namespace

Monitor::Monitor() : unlocked_(*static_cast<Unlocked*>(map_pages_wiped_on_fork(sizeof(Unlocked)))) {
  unlocked_.alive = true;
}

Monitor& Monitor::get() {
  static const int registered = pthread_atfork(nullptr, nullptr, after_fork_in_child);
  if (registered != 0) fail_errno(registered, "pthread_atfork");
  const std::lock_guard starting(start_mutex);
  if (current == nullptr || !current->unlocked_.alive) current = new Monitor;
  return *current;
}

void Monitor::after_fork_in_child() {
  new (&start_mutex) std::mutex;
  if (current == nullptr) return;
  if (current->userfaultfd_) current->userfaultfd_->close();
  if (current->mappings_) current->mappings_->close();
}

void Monitor::open_mappings() {
  if (mappings_) return;
  max_mappings_ = max_map_count();
  mappings_.emplace();
}

void Monitor::start_userfaultfd() {
  const std::lock_guard starting(start_mutex);
  if (userfaultfd_) return;
  open_mappings();
  userfaultfd_.emplace();
  try {
    start_background_thread("pindown-reader", [this] { read_events(); }).detach();
  } catch (...) {
    userfaultfd_.reset();
    throw;
  }
}

void Monitor::start_hooks() {
  const std::lock_guard starting(start_mutex);
  open_mappings();
  if (hooks_started_ && !hooks_intact()) after_overwrite();
  install_hooks(*this);
  hooks_proved_ = prove_hooks_fire();
  hooks_started_ = true;
  if (!hooks_proved_ && !hooks_bypassed_.exchange(true)) unlocked_.bells.ring_all();
}

bool Monitor::take_hooks_back() noexcept try {
  start_hooks();
  return true;
} catch (const std::exception&) {
  return false;
}

void Monitor::after_overwrite() noexcept {
  if (unlocked_.alive) post({kAllAddresses, Effect::unmap});
}

InFlight::Ticket Monitor::before_change(Change change) noexcept {
  if (!unlocked_.alive) return 0;
  const InFlight::Ticket ticket = unlocked_.in_flight.enter(change);
  if (!lock_.try_lock_patiently()) {
    post(change);
    return ticket;
  }
  const std::lock_guard locked(lock_, std::adopt_lock);
  await_reader();
  empty_inbox();
  // Unwatched, the call need not wait for the reader, and mremap finds its mapping in one piece.
  for (const View& view : views_) {
    if (change.effect != Effect::unmap || !view.through_kernel) continue;
    view.watched.for_each_overlap(
        change.range, [&](Range piece) { userfaultfd_->unwatch(piece.intersection(change.range)); });
  }
  deliver(change);
  return ticket;
}

void Monitor::after_change(InFlight::Ticket ticket) noexcept {
  if (unlocked_.alive) unlocked_.in_flight.leave(ticket);
}

void Monitor::read_events() noexcept {
  while (userfaultfd_->wait()) {
    // Reading an event wakes its thread, so the counters move first and the hooks' word is taken first.
    const InFlight::Snapshot announced(unlocked_.in_flight);
    ++unlocked_.reads;
    unlocked_.bells.ring_all();
    if (const std::optional<Change> change = userfaultfd_->read()) {
      if (hooks_started_ && change->effect == Effect::unmap && !announced.overlaps(change->range)) {
        hooks_bypassed_ = true;
      }
      unlocked_.inbox.push(*change);
    }
    ++unlocked_.reads;
    if (const std::unique_lock locked(lock_, std::try_to_lock); locked) empty_inbox();
  }
  userfaultfd_lost_ = true;
  post({kAllAddresses, Effect::unmap});
}

void Monitor::post(Change change) noexcept {
  unlocked_.inbox.push(change);
  unlocked_.bells.ring_all();
}

// The reader waits for nothing while its count is odd.
void Monitor::await_reader() const noexcept {
  const unsigned reads = unlocked_.reads;
  if (reads % 2 == 0) return;
  for (Backoff backoff; unlocked_.reads == reads;) backoff.pause();
}

bool Monitor::await_events() const noexcept {
  for (Backoff backoff; !userfaultfd_lost_ && userfaultfd_->event_in_flight(); backoff.pause()) {
    if (backoff.long_wait()) return false;
  }
  return true;
}

void Monitor::empty_inbox() noexcept {
  unlocked_.inbox.drain([this](Change change) { deliver(change); });
}

void Monitor::deliver(Change change) noexcept {
  for (View& view : views_) {
    if (!view.watched.overlaps(change.range)) continue;
    view.lists[view.filling].push(change.range);
    view.bell->ring();
    if (change.effect == Effect::unmap) view.watched.erase(change.range);
  }
}

}  // namespace pindown::detail
