// The descriptor that a subscriber polls. It is readable from a write to any of several eventfds until it is
// cleared. Nobody reads those, so one of them can serve many subscribers.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace pindown::detail {

inline Descriptor open_eventfd() {
  Descriptor opened(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!opened) fail_errno(errno, "eventfd");
  return opened;
}

class ReadySignal {
 public:
  ReadySignal() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!epoll_) fail_errno(errno, "epoll_create1");
    if (const long result = follow(own_); result < 0) fail_errno(static_cast<int>(-result), "epoll_ctl");
  }

  [[nodiscard]] int get() const noexcept { return epoll_.get(); }
  [[nodiscard]] const Descriptor& own_eventfd() const noexcept { return own_; }

  // Returns the kernel's result.
  long follow(const Descriptor& eventfd) const noexcept {
    epoll_event each_write{EPOLLIN | EPOLLET, {}};
    return raw_syscall(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_ADD, eventfd.get(), &each_write);
  }
  void clear() const noexcept {
    std::array<epoll_event, 4> events{};
    raw_syscall(SYS_epoll_pwait, epoll_.get(), events.data(), events.size(), 0, nullptr, 0);
  }

 private:
  const Descriptor own_ = open_eventfd();
  const Descriptor epoll_;
};

}  // namespace pindown::detail
