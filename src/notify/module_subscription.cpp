#include "notify/module_subscription.hpp"

#include <fcntl.h>
#include <pindown/device.h>
#include <sys/mman.h>

#include <span>

#include "base/error.hpp"

namespace pindown::detail {

ModuleSubscription::ModuleSubscription(uint64_t* mirror)
    : device_(open(PINDOWN_DEVICE_PATH, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (!device_) {
    const int error = errno;
    fail(error, PINDOWN_DEVICE_PATH ": ", errno_text(error),
         error == ENOENT ? " (install the module, and run modprobe pindown)" : " (install the udev rule)");
  }
  pindown_device_info info{};
  if (device_.ioctl(PINDOWN_IOCTL_INFO, &info) != 0 || info.version != PINDOWN_DEVICE_VERSION) {
    fail(EPROTO, PINDOWN_DEVICE_PATH " does not have version ", PINDOWN_DEVICE_VERSION, " of the interface");
  }
  void* page = mmap(nullptr, page_size(), PROT_READ, MAP_SHARED, device_.get(), 0);
  if (page == MAP_FAILED) fail_errno(errno, "cannot map the module's counter");
  counter_.reset(static_cast<Counter*>(page));
  const pindown_device_counter placed{reinterpret_cast<uintptr_t>(mirror)};
  if (const long result = restarting_ioctl(PINDOWN_IOCTL_PLACE_COUNTER, &placed); result != 0) {
    fail_errno(static_cast<int>(-result),
               "cannot place the counter, which must be in private, writable memory");
  }
}

// A forked child may keep the device open, so closing it would not be enough to stop the writes.
ModuleSubscription::~ModuleSubscription() {
  const pindown_device_counter nowhere{0};
  device_.ioctl(PINDOWN_IOCTL_PLACE_COUNTER, &nowhere);
}

// A signal can interrupt a process's first watch.
long ModuleSubscription::restarting_ioctl(unsigned long request, const void* argument) const noexcept {
  long result = -EINTR;
  while (result == -EINTR) result = device_.ioctl(request, argument);
  return result;
}

void ModuleSubscription::Unmap::operator()(Counter* counter) const { munmap(counter, page_size()); }

const Refusal* ModuleSubscription::watch(Range range, Cookie cookie, Sharing /*sharing*/) noexcept {
  const pindown_device_watch request{cookie, range.begin, range.size(), 0};
  const long result = restarting_ioctl(PINDOWN_IOCTL_WATCH, &request);
  if (result == 0) return nullptr;
  for (const Refusal* refusal : {&kUnmapped, &kSpecial, &kQuotaReached, &kNoMemory}) {
    if (result == -refusal->code) return refusal;
  }
  return &kMonitorLost;
}

void ModuleSubscription::unwatch(Range /*range*/, Cookie cookie) noexcept {
  const pindown_device_unwatch request{cookie};
  device_.ioctl(PINDOWN_IOCTL_UNWATCH, &request);
}

void ModuleSubscription::drain(Subscriber& subscriber) noexcept {
  std::array<pindown_device_event, 64> events{};
  for (long bytes = sizeof(events); bytes == sizeof(events);) {
    bytes = device_.read(events.data(), sizeof(events));
    if (bytes == -EAGAIN) return;
    if (bytes < 0) return subscriber.on_change(kAllAddresses);
    for (const pindown_device_event& event : std::span(events).first(bytes / sizeof(events[0]))) {
      subscriber.on_change({event.address, event.address + event.length});
    }
  }
}

}  // namespace pindown::detail
