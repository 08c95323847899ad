#include "base/chores.hpp"

#include "base/no_cancellation.hpp"
#include "base/per_process.hpp"

namespace pindown::detail {
namespace {

std::atomic<long> process_with_chores;  // the latest, or 0

}  // namespace

bool Chores::is_on_worker() const noexcept {
  return running_ != nullptr && pthread_equal(runner_, pthread_self()) != 0;
}

// Makes the change under the lock, and then starts or ends the thread to suit.
template <typename Change>
void Chores::change(Change make) noexcept try {
  if (process_with_chores == 0) return;
  const NoCancellation uncancellable;
  auto& chores = per_process<Chores>();
  std::unique_ptr<Worker> ending;  // joined after the unlock
  Lock lock(chores.mutex_);
  make(chores, lock);
  if (chores.is_exiting_) return;
  const bool is_needed = !chores.work_.empty() && chores.pauses_ == 0;
  if (is_needed && !chores.worker_) chores.worker_ = std::make_unique<Worker>(chores);
  const bool can_end = chores.work_.empty() ? !chores.is_on_worker() : chores.running_ == nullptr;
  if (!is_needed && chores.worker_ && can_end) {
    ending = std::move(chores.worker_);
    ending->has_ended = true;
    chores.changed_.notify_all();
  }
} catch (const std::exception&) {
  // The next change tries again.
}

void Chores::start(void* owner, Work work) noexcept {
  if (process_with_chores.exchange(raw_syscall(SYS_getpid)) == 0) std::atexit(end_at_exit);
  change([&](Chores& chores, Lock& /*lock*/) { chores.work_[owner] = work; });
}

void Chores::end(void* owner) noexcept {
  change([&](Chores& chores, Lock& lock) {
    chores.work_.erase(owner);
    chores.changed_.wait(lock, [&] { return chores.running_ != owner || chores.is_on_worker(); });
  });
}

void Chores::hurry() noexcept {
  change([](Chores& chores, Lock& /*lock*/) {
    chores.is_hurried_ = true;
    chores.changed_.notify_all();
  });
}

void Chores::pause(bool is_paused) noexcept {
  if (process_with_chores != raw_syscall(SYS_getpid)) return;  // a child of vfork shares only our memory
  change([&](Chores& chores, Lock& lock) {
    if (is_paused) chores.await_rest(lock, std::chrono::seconds(2));
    if (is_paused || chores.pauses_ != 0) chores.pauses_ += is_paused ? 1 : -1;
  });
}

// The work may be waiting for a lock of the calling thread's, so the wait has a bound.
void Chores::await_rest(Lock& lock, std::chrono::seconds longest) noexcept {
  changed_.wait_for(lock, longest, [&] { return running_ == nullptr || is_on_worker(); });
}

void Chores::end_at_exit() noexcept {
  change([](Chores& chores, Lock& lock) {
    chores.is_exiting_ = true;
    chores.await_rest(lock, std::chrono::seconds(10));
  });
}

// A thread that has been told to end may still be at work, so its successor waits for that.
void Chores::work_until(const bool& has_ended) noexcept {
  Lock lock(mutex_);
  while (!has_ended) {
    changed_.wait_for(lock, std::chrono::milliseconds(500), [&] { return has_ended || is_hurried_; });
    changed_.wait(lock, [&] { return running_ == nullptr; });
    is_hurried_ = false;
    for (auto next = work_.begin(); next != work_.end() && !has_ended && !is_exiting_;) {
      const auto [owner, work] = *next;
      running_ = owner;
      runner_ = pthread_self();
      lock.unlock();
      work(owner);
      lock.lock();
      running_ = nullptr;
      changed_.notify_all();
      next = work_.upper_bound(owner);
    }
  }
}

}  // namespace pindown::detail
