#include "rcache/progress_thread.hpp"

#include <poll.h>

#include "base/backoff.hpp"
#include "notify/ready_signal.hpp"

namespace pindown::detail {

ProgressThread::ProgressThread(std::function<int()> progress)
    : progress_(std::move(progress)), wake_(open_eventfd()) {}

ProgressThread::~ProgressThread() {
  stopping_ = true;
  wake_.notify();
}

// The program may take either descriptor during a poll, or set RLIMIT_NOFILE so low that poll fails. The
// thread then goes on by the clock.
void ProgressThread::run() noexcept {
  constexpr int kMillisecondsBetweenLooks = 1000;
  while (!stopping_) {
    std::array<pollfd, 2> files{{{progress_(), POLLIN, 0}, {wake_.get(), POLLIN, 0}}};
    if (poll(files.data(), files.size(), kMillisecondsBetweenLooks) < 0)
      Backoff::sleep(std::chrono::milliseconds(100));
  }
}

}  // namespace pindown::detail
