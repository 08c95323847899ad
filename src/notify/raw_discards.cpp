#include "notify/raw_discards.hpp"

#include "base/thread_list.hpp"

namespace pindown::detail {
namespace {

using namespace std::chrono_literals;

// From its wakeup to taking the address space's lock, a discard needs about a microsecond, or a tenth of the
// time that we take to look at one thread in /proc. The second measure is for slow machines, such as emulated
// ones.
constexpr auto kEnoughCpuTime = 500us;
constexpr int kEnoughLooks = 30;
constexpr auto kLongestWait = 2ms;
// After a wait in vain, misses go uncached for this long rather than wait again.
constexpr auto kPause = 20ms;

// Of the calling thread for 0. Zero on failure, so that the thread stays a suspect.
std::chrono::nanoseconds cpu_time_of(pid_t id) {
  constexpr unsigned kOneThreadsRunTime = 6;
  timespec time{};
  raw_syscall(SYS_clock_gettime, static_cast<int>(~static_cast<unsigned>(id) << 3 | kOneThreadsRunTime),
              &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// In a discard, a thread is either runnable or in an uninterruptible sleep.
bool may_be_in_a_discard(pid_t id) {
  const std::optional<ThreadStatus> status = thread_status(id);
  return !status || status->state == 'R' || status->state == 'D';
}

}  // namespace

void RawDiscards::await_unlocking(std::unique_lock<SpinLock>& lock, Range range) noexcept {
  // The second round is for discards that came while an earlier wait was left unfinished.
  for (int round = 0; round < 2 && overlap(range) && !waiting_ && Clock::now() >= no_wait_before_; ++round) {
    if (awaited_.empty()) awaited_.swap(recent_);
    waiting_ = true;
    lock.unlock();
    listed_ = listed_ || list_suspects();
    const bool over = listed_ && await_suspects();
    if (over) raw_syscall(SYS_brk, 0);  // changes nothing, but takes the address space's lock for writing
    lock.lock();
    waiting_ = false;
    if (over) {
      awaited_.clear();
      listed_ = false;
    } else {
      no_wait_before_ = Clock::now() + kPause;
    }
  }
}

bool RawDiscards::list_suspects() noexcept {
  constexpr int kTries = 3;  // a thread that starts or ends spoils the listing
  int threads = 0;
  const auto note = [&, self = raw_syscall(SYS_gettid)](pid_t id) {
    ++threads;
    if (id == self || !may_be_in_a_discard(id)) return true;
    if (suspect_count_ == suspects_.size()) return false;
    suspects_[suspect_count_++] = {id, cpu_time_of(id)};
    return true;
  };
  for (int tries = 0; tries < kTries; ++tries) {
    suspect_count_ = 0;
    threads = 0;
    const std::chrono::nanoseconds start = cpu_time_of(0);
    if (!for_each_thread(note)) continue;
    enough_cpu_time_ =
        std::max<std::chrono::nanoseconds>(kEnoughCpuTime, (cpu_time_of(0) - start) * kEnoughLooks / threads);
    return true;
  }
  return false;
}

bool RawDiscards::await_suspects() noexcept {
  const Clock::time_point deadline = Clock::now() + kLongestWait;
  while (suspect_count_ != 0) {
    const Suspect& last = suspects_[suspect_count_ - 1];
    if (cpu_time_of(last.id) - last.cpu_time >= enough_cpu_time_ || !may_be_in_a_discard(last.id)) {
      --suspect_count_;
    } else if (Clock::now() < deadline) {
      Backoff::sleep();
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace pindown::detail
