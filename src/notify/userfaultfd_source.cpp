#include "notify/userfaultfd_source.hpp"

#include "notify/ready_signal.hpp"

namespace pindown::detail {

void UserfaultfdSource::add_user() {
  const std::lock_guard locked(starting_);
  start_unless_running();
  ++users_;
}

void UserfaultfdSource::remove_user() noexcept {
  const std::lock_guard locked(starting_);
  if (--users_ == 0) stop();
}

void UserfaultfdSource::restart_if_lost() noexcept try {
  const std::lock_guard locked(starting_);
  start_unless_running();
} catch (const std::exception&) {
  // Nothing is kept, and the next miss tries again.
}

void UserfaultfdSource::start_unless_running() {
  if (running_ && userfaultfd_.descriptor().get() >= 0 && eventfd_.get() >= 0) return;
  stop();
  try {
    userfaultfd_.open();
    eventfd_ = open_eventfd();
    reader_.emplace(dispatcher_, userfaultfd_, eventfd_, reads_);
  } catch (...) {
    close_descriptors();  // first, as nobody would read the last event
    userfaultfd_.close();
    throw;
  }
  running_ = true;
  ++starts_;
  dispatcher_.increment_all_counters();  // so that subscribers come to follow the new eventfd
}

// Closing the descriptor is not enough to end the watches, since a child that was just made has a copy.
void UserfaultfdSource::stop() noexcept {
  if (!running_.exchange(false)) return;
  dispatcher_.end_watches(*this);
  userfaultfd_.close();
  reader_.reset();
  eventfd_ = Descriptor();
}

void UserfaultfdSource::close_descriptors() noexcept {
  userfaultfd_.close_descriptor();
  eventfd_ = Descriptor();
}

const Refusal* UserfaultfdSource::watch(Range mapping, bool for_good) noexcept {
  const long result = !running_  ? -EBADF
                      : for_good ? watched_.watch_for_good(mapping)
                                 : watched_.watch(mapping);
  if (result == 0) return nullptr;
  if (result == -EINVAL || result == -EPERM) return &kWrongKind;
  if (result == -EBADF) return &kMonitorLost;
  return result == -EBUSY ? &kUnwatchable : &kNoMemory;
}

void UserfaultfdSource::keep_joined(Range range, Mappings& mappings, const InFlight& in_flight) noexcept {
  if (running_) watched_.join(range, mappings, in_flight);
}

void UserfaultfdSource::prepare_gap(Range gap, Mappings& mappings, const InFlight& in_flight) noexcept {
  if (running_) watched_.prepare_gap(gap, mappings, in_flight);
}

// The wait is short, as the reader waits for nothing while its count is odd.
void UserfaultfdSource::await_counted_changes() const noexcept {
  const unsigned reads = reads_;
  if (reads % 2 == 0) return;
  for (Backoff backoff; reads_ == reads;) backoff.pause();
}

void UserfaultfdSource::await_unmap_of(Range range) const noexcept {
  if (watched_.overlap(range) || watched_.overlap_for_good(range)) std::ignore = await_events();
}

bool UserfaultfdSource::await_events() const noexcept {
  long result = 0;
  for (Backoff backoff; (result = userfaultfd_.probe()) == -EAGAIN; backoff.pause()) {
    if (backoff.slept(std::chrono::milliseconds(2))) break;
  }
  return result == 0;
}

}  // namespace pindown::detail
