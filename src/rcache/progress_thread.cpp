#include "rcache/progress_thread.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/spin_lock.hpp"
#include "base/thread.hpp"

namespace pindown::detail {

ProgressThread::ProgressThread(int fd, const std::function<void()>& work) : stop_(eventfd(0, EFD_CLOEXEC)) {
  if (!stop_) fail_errno(errno, "eventfd");
  thread_ = start_background_thread("pindown-unpin", [this, fd, work] {
    std::array<pollfd, 2> events{{{fd, POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
    for (;;) {
      if (poll(events.data(), events.size(), -1) <= 0) continue;
      if (events[0].revents != POLLIN || events[1].revents != 0) return;
      work();
    }
  });
}

ProgressThread::~ProgressThread() {
  for (Backoff backoff; eventfd_write(stop_.get(), 1) != 0;) backoff.pause();
  thread_.join();
}

}  // namespace pindown::detail
