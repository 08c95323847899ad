#include "notify/inotify.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <charconv>

namespace pindown::detail {

// The process's own folder is empty once main has ended.
std::array<char, 48> path_of_descriptor(int descriptor) noexcept {
  std::array<char, 48> path{"/proc/thread-self/fd/"};
  std::to_chars(path.data() + std::strlen(path.data()), &path.back(), descriptor);
  return path;
}

bool Inotify::open() noexcept {
  if (instance_) return true;
  instance_ = Descriptor(raw_syscall(SYS_inotify_init1, IN_CLOEXEC | IN_NONBLOCK));
  if (!instance_) return false;
  epoll_ = Descriptor(raw_syscall(SYS_epoll_create1, EPOLL_CLOEXEC));
  epoll_event readable{EPOLLIN, {}};
  uses_flag_ = raw_syscall(SYS_epoll_ctl, epoll_.get(), EPOLL_CTL_ADD, instance_.get(), &readable) == 0 &&
               keeper_.submit(instance_.get(), POLLPRI) && flag_is_prompt();
  flag_.raise();
  return true;
}

// A worker could be in time by luck, but hardly eight times running.
bool Inotify::flag_is_prompt() noexcept {
  const Descriptor file(raw_syscall(SYS_memfd_create, "pindown", MFD_CLOEXEC));
  if (add(file.get()) < 0) return false;
  uses_flag_ = true;
  for (int tries = 0; tries < 8; ++tries) {
    if (!drain([](const inotify_event&) {}) || !flag_.quiet()) return false;
    if (raw_syscall(SYS_ftruncate, file.get(), 0) != 0 || flag_.quiet()) return false;
  }
  return true;
}

void Inotify::close() noexcept {
  poll_.cancel();
  keeper_.cancel();
  close_descriptors();
  flag_.reset();
}

void Inotify::close_descriptors() noexcept {
  epoll_ = Descriptor();
  instance_ = Descriptor();
}

int Inotify::add(int file) const noexcept {
  return static_cast<int>(
      raw_syscall(SYS_inotify_add_watch, instance_.get(), path_of_descriptor(file).data(), IN_MODIFY));
}

void Inotify::remove(int watch) const noexcept { raw_syscall(SYS_inotify_rm_watch, instance_.get(), watch); }

long Inotify::queued() const noexcept {
  int bytes = 0;
  const long result = instance_.ioctl(FIONREAD, &bytes);
  return result < 0 ? result : bytes;
}

// An event that meets a submission leaves the completion to a worker. While that worker is due, later events
// are late too, so it must finish first.
void Inotify::before_read() noexcept {
  if (uses_flag_ && poll_.pending() && (poll_.completed() || queued() > 0)) poll_.reap();
}

bool Inotify::lower_flag() noexcept {
  if (!poll_.pending() && !poll_.submit(epoll_.get(), POLLIN)) return false;
  if (queued() != 0 || poll_.completed()) return false;
  flag_.set_quiet_at(poll_.tail(), poll_.tail_at_submit());
  return true;
}

}  // namespace pindown::detail
