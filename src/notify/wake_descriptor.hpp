// A descriptor that is readable when a subscription's is, or while its owner has raised it.
#pragma once

#include "notify/ready_signal.hpp"
#include "notify/subscription.hpp"

namespace pindown::detail {

// Not thread-safe. It costs system calls at each change, so it is opened only for a caller that asks.
class WakeDescriptor {
 public:
  // It is -1 once the program has taken it. Throws.
  int open(Subscription& subscription) {
    if (either_) return either_.get();
    event_ = open_eventfd();
    Descriptor either(epoll_create1(EPOLL_CLOEXEC));
    if (!either) fail_errno(errno, "epoll_create1");
    for (const int fd : {event_.get(), subscription.descriptor()}) {
      epoll_event readable{EPOLLIN, {}};
      if (fd >= 0 && epoll_ctl(either.get(), EPOLL_CTL_ADD, fd, &readable) != 0)
        fail_errno(errno, "epoll_ctl");
    }
    either_ = std::move(either);
    set_raised(std::exchange(is_raised_, false));
    return either_.get();
  }

  void set_raised(bool is_raised) noexcept {
    if (std::exchange(is_raised_, is_raised) == is_raised || !either_) return;
    uint64_t value = 1;
    raw_syscall(is_raised ? SYS_write : SYS_read, event_.get(), &value, sizeof(value));
  }

 private:
  Descriptor event_;
  Descriptor either_;
  bool is_raised_ = false;
};

}  // namespace pindown::detail
