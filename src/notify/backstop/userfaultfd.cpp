#include "notify/backstop/userfaultfd.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/backoff.hpp"
#include "base/error.hpp"

namespace pindown::detail {
namespace {

constexpr uint64_t kEvents = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
constexpr int kUserModeOnly = 1;  // Linux 5.11: needs no privilege
constexpr unsigned long kNewFromDevice = _IO(0xAA, 0);

Descriptor open_userfaultfd() {
  constexpr int kFlags = O_CLOEXEC | O_NONBLOCK;
  long result = raw_syscall(SYS_userfaultfd, kFlags | kUserModeOnly);
  if (result == -EINVAL) result = raw_syscall(SYS_userfaultfd, kFlags);  // before Linux 5.11
  if (result >= 0) return Descriptor(result);
  const Descriptor device(::open("/dev/userfaultfd", O_RDWR | O_CLOEXEC));
  Descriptor fd(device.ioctl(kNewFromDevice, kFlags | kUserModeOnly));
  if (fd) return fd;
  const int code = static_cast<int>(-result);
  fail(code, "userfaultfd: ", errno_text(code),
       " (allow the system call in the seccomp profile, or give access to /dev/userfaultfd)");
}

}  // namespace

void Userfaultfd::open() {
  fd_ = open_userfaultfd();
  uffdio_api api{UFFD_API, kEvents, 0};
  if (const long result = fd_.ioctl(UFFDIO_API, &api); result != 0)
    fail_errno(static_cast<int>(-result), "userfaultfd does not report unmaps here");

  // The flag that wipes this page also keeps the kernel from joining it to the program's mappings.
  probe_page_ = map_pages_wiped_on_fork(page_size());
  if (arm(probe_page()) != 0)
    fail(EOPNOTSUPP, "userfaultfd has no write-protect mode (it needs Linux 5.7, or 6.10 on aarch64)");
}

void Userfaultfd::close() noexcept {
  void* page = probe_page_.exchange(nullptr);
  for (Backoff backoff; page != nullptr && raw_syscall(SYS_munmap, page, page_size()) == -ENOMEM;)
    backoff.pause();
  close_descriptor();
}

long Userfaultfd::arm(Range range) const noexcept {
  uffdio_register request{{range.begin, range.size()}, UFFDIO_REGISTER_MODE_WP, 0};
  return fd_.ioctl(UFFDIO_REGISTER, &request);
}

void Userfaultfd::disarm(Range range) const noexcept {
  uffdio_range request{range.begin, range.size()};
  fd_.ioctl(UFFDIO_UNREGISTER, &request);  // on failure the watch stays, and costs only time
}

// The kernel looks for a change in progress before it finds that the request is empty.
long Userfaultfd::probe() const noexcept {
  uffdio_writeprotect empty{};
  const long result = fd_.ioctl(UFFDIO_WRITEPROTECT, &empty);
  return result == -EINVAL ? 0 : result;
}

}  // namespace pindown::detail
