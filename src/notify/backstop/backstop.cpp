#include "notify/backstop/backstop.hpp"

#include "base/blocked_signals.hpp"
#include "notify/ready_signal.hpp"

namespace pindown::detail {

bool may_use_nvidia_hmm() noexcept {
  char disabled = 'Y';
  open_to_read("/sys/module/nvidia_uvm/parameters/uvm_disable_hmm").read(&disabled, 1);
  return disabled == 'N' && access("/dev/nvidia-uvm", F_OK) == 0;
}

void Backstop::add_user() {
  const std::lock_guard locked(starting_);
  start_unless_running();
  ++users_;
}

void Backstop::remove_user() noexcept {
  const std::lock_guard locked(starting_);
  if (--users_ == 0) stop();
}

// The program may have taken the descriptor.
void Backstop::restart_if_lost() noexcept try {
  const std::lock_guard locked(starting_);
  start_unless_running();
} catch (const std::exception&) {
  // Nothing is kept, and the next miss tries again.
}

void Backstop::start_unless_running() {
  if (running_ && userfaultfd_.descriptor().get() >= 0 && eventfd_.get() >= 0) return;
  stop();
  if (runs_under_valgrind()) fail(EOPNOTSUPP, "under Valgrind, no thread could read a userfaultfd's events");
  try {
    userfaultfd_.open();
    eventfd_ = open_eventfd();
    reader_.emplace(static_cast<Listener&>(*this), userfaultfd_, eventfd_);
  } catch (...) {
    close_descriptors();  // first, as nobody would read the last event
    userfaultfd_.close();
    throw;
  }
  running_ = true;
  ++starts_;
  dispatcher_.increment_all_counters();  // so that subscribers come to follow the new eventfd
}

// Closing the descriptor is not enough to disarm, since a child that was just made has a copy.
void Backstop::stop() noexcept {
  if (!running_.exchange(false)) return;
  {
    const BlockedSignals blocked;
    const std::lock_guard locked(lock_);
    armed_.disarm(kAllAddresses);
  }
  if (users_ != 0) dispatcher_.report({kAllAddresses, Effect::discard});
  userfaultfd_.close();
  reader_.reset();
  eventfd_ = Descriptor();
}

void Backstop::close_descriptors() noexcept {
  userfaultfd_.close_descriptor();
  eventfd_ = Descriptor();
}

const Refusal* Backstop::arm(Range range) noexcept {
  const auto try_once = [&] {
    const BlockedSignals blocked;
    const std::lock_guard locked(lock_);
    return running_ ? armed_.arm(range) : &kMonitorLost;
  };
  const Refusal* refusal = try_once();
  if (refusal != &kMonitorLost) return refusal;
  restart_if_lost();
  return try_once();
}

bool Backstop::has_anonymous(Range range) noexcept {
  const BlockedSignals blocked;
  const std::lock_guard locked(lock_);
  return armed_.is_anonymous(range);
}

// To give up costs only a miss.
bool Backstop::probe() noexcept {
  long result = 0;
  for (Backoff backoff; (result = userfaultfd_.probe()) == -EAGAIN; backoff.pause()) {
    if (backoff.slept(std::chrono::milliseconds(2))) return false;
  }
  if (result != 0) restart_if_lost();
  return result == 0;
}

void Backstop::await_report() const noexcept {
  const unsigned reads = reads_;
  if (reads % 2 == 0) return;
  for (Backoff backoff; reads_ == reads;) backoff.pause();
}

void Backstop::disarm_copy(Range range) const noexcept {
  if (running_) userfaultfd_.disarm(range);
}

template <typename Body>
void Backstop::unless_stuck(Body body) noexcept {
  if (!running_ || !lock_.try_lock_for(std::chrono::milliseconds(500))) return;
  const std::lock_guard locked(lock_, std::adopt_lock);
  if (running_) body();
}

void Backstop::disarm(Range range) noexcept {
  if (!range.empty()) unless_stuck([&] { armed_.disarm(range); });
}

void Backstop::keep_joined(Range range) noexcept {
  if (!range.empty()) unless_stuck([&] { armed_.join(range); });
}

void Backstop::before_event() noexcept {
  ++reads_;
  dispatcher_.increment_all_counters();
}

// The record changes first. A watch that has gone by the old one has its interest by now, and gets the
// report.
void Backstop::on_event(const Change& change) noexcept {
  if (change.effect == Effect::unmap) {
    const std::lock_guard locked(lock_);
    armed_.note_unmap(change.range);
  }
  dispatcher_.report(change);
}

void Backstop::on_move(Range from, uintptr_t to) noexcept {
  {
    const std::lock_guard locked(lock_);
    armed_.note_move(from, to);
  }
  dispatcher_.report({from, Effect::unmap, Origin::unhooked_code});
  dispatcher_.report({pages_of(to, from.size()), Effect::unmap});
}

}  // namespace pindown::detail
