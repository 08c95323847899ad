#include "notify/userfaultfd.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/error.hpp"

namespace pindown::detail {
namespace {

constexpr uint64_t kEvents = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
constexpr uint64_t kAsyncWriteProtect = 1 << 15;  // Linux 6.7: makes every kind of mapping watchable
constexpr unsigned long kNewFromDevice = _IO(0xAA, 0);

Descriptor open_userfaultfd() {
  constexpr int kFlags = O_CLOEXEC | O_NONBLOCK;
  long result = raw_syscall(SYS_userfaultfd, kFlags | UFFD_USER_MODE_ONLY);
  if (result == -EINVAL) result = raw_syscall(SYS_userfaultfd, kFlags);  // before Linux 5.11
  if (result >= 0) return Descriptor(result);
  const Descriptor device(open("/dev/userfaultfd", O_RDWR | O_CLOEXEC));
  Descriptor fd(device.ioctl(kNewFromDevice, kFlags | UFFD_USER_MODE_ONLY));
  if (fd) return fd;
  const int code = static_cast<int>(-result);
  fail(code, "userfaultfd: ", errno_text(code),
       " (allow the system call in the seccomp profile, or give access to /dev/userfaultfd)");
}

}  // namespace

Userfaultfd::Userfaultfd() {
  long result = 0;
  for (const uint64_t features : {kEvents | kAsyncWriteProtect, kEvents}) {
    fd_ = open_userfaultfd();  // a refused handshake cannot be repeated on the same descriptor
    uffdio_api api{UFFD_API, features, 0};
    result = fd_.ioctl(UFFDIO_API, &api);
    if (result == 0) break;
  }
  if (result != 0) fail_errno(static_cast<int>(-result), "userfaultfd does not report unmaps here");
  identity_ = fd_.identity();

  // The flag that wipes this page also keeps the kernel from joining it to the program's mappings.
  probe_page_ = pages_of(map_pages_wiped_on_fork(page_size()), 1);
  if (!watch(probe_page_)) {
    munmap(probe_page_.pointer(), probe_page_.size());
    fail(EOPNOTSUPP, "userfaultfd has no write-protect mode (it needs Linux 5.7, or 6.10 on aarch64)");
  }
}

Userfaultfd::~Userfaultfd() {
  unwatch(probe_page_);
  munmap(probe_page_.pointer(), probe_page_.size());
}

bool Userfaultfd::watch(Range range) const noexcept {
  uffdio_register request{{range.begin, range.size()}, UFFDIO_REGISTER_MODE_WP, 0};
  return fd_.ioctl(UFFDIO_REGISTER, &request) == 0;
}

void Userfaultfd::unwatch(Range range) const noexcept {
  uffdio_range request{range.begin, range.size()};
  fd_.ioctl(UFFDIO_UNREGISTER, &request);  // on failure the watch stays, and costs only time
}

bool Userfaultfd::event_in_flight() const noexcept {
  uffdio_writeprotect request{{probe_page_.begin, probe_page_.size()}, UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
  return fd_.ioctl(UFFDIO_WRITEPROTECT, &request) != 0;
}

bool Userfaultfd::wait() const noexcept {
  pollfd events{fd_.get(), POLLIN, 0};
  while (raw_syscall(SYS_ppoll, &events, 1, nullptr, nullptr, 0) != 1) {
  }
  return events.revents == POLLIN && still_ours();
}

std::optional<Change> Userfaultfd::read() const noexcept {
  uffd_msg message{};
  if (raw_syscall(SYS_read, fd_.get(), &message, sizeof(message)) != sizeof(message)) return std::nullopt;
  switch (message.event) {
    case UFFD_EVENT_REMOVE:
      return Change{{message.arg.remove.start, message.arg.remove.end}, Effect::discard};
    case UFFD_EVENT_UNMAP:
      return Change{{message.arg.remove.start, message.arg.remove.end}, Effect::unmap};
    case UFFD_EVENT_REMAP:
      return Change{{message.arg.remap.from, message.arg.remap.from + message.arg.remap.len}, Effect::unmap};
    default:
      return std::nullopt;
  }
}

void Userfaultfd::close() noexcept {
  if (!still_ours()) fd_.release();
  fd_ = Descriptor();
}

bool Userfaultfd::still_ours() const noexcept { return fd_.identity() == identity_; }

}  // namespace pindown::detail
