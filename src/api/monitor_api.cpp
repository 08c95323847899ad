// The entry points of <pindown/monitor.h>.
#include <climits>

#include "api/watch_list.hpp"
#include "rcache/observer.h"

using namespace pindown::detail;

int pindown_monitor_create(uint64_t* counter, const pindown_options* options, pindown_monitor** monitor) {
  return c_boundary([&] {
    pindown_monitor*& result = result_slot(monitor);
    result = reinterpret_cast<pindown_monitor*>(new WatchList(counter, options));
  });
}

// An inherited one is abandoned: a thread that the child lacks may have been changing it.
void pindown_monitor_destroy(pindown_monitor* monitor) {
  const NoCancellation uncancellable;
  if (monitor != nullptr && !checked(monitor).inherited()) delete &checked(monitor);
}

int pindown_monitor_fd(pindown_monitor* monitor, int* fd) {
  return c_boundary([&] {
    require(fd, "the pointer for the result");
    *fd = checked(monitor).descriptor();
  });
}

int pindown_monitor_get_kind(pindown_monitor* monitor, unsigned* kind) {
  return c_boundary([&] {
    require(kind, "the pointer for the result");
    *kind = checked(monitor).kind();
  });
}

int pindown_monitor_watch(pindown_monitor* monitor, const void* addr, size_t length, uint64_t cookie) {
  return c_boundary([&] { checked(monitor).watch(checked_pages(addr, length), cookie, Sharing::refused); });
}

int pindown_monitor_watch_shared(pindown_monitor* monitor, const void* addr, size_t length, uint64_t cookie) {
  const char* unused = nullptr;
  return pindown_private_watch_1(monitor, addr, length, cookie, &unused);
}

int pindown_private_watch_1(pindown_monitor* monitor, const void* addr, size_t length, uint64_t cookie,
                            const char** reason) {
  const char* known_reason = "the range could not be watched";
  const int status = c_boundary([&] {
    try {
      return checked(monitor).watch(checked_pages(addr, length), cookie, Sharing::probed) ? 1 : 0;
    } catch (const RefusedWatch& refused) {
      known_reason = refused.reason;
      throw;
    }
  });
  if (status < 0) *reason = known_reason;
  return status;
}

int pindown_monitor_unwatch(pindown_monitor* monitor, uint64_t cookie) {
  return c_boundary([&] {
    if (!checked(monitor).unwatch(cookie)) fail(ENOENT, "no watch has the cookie ", cookie);
  });
}

int pindown_monitor_get(pindown_monitor* monitor, pindown_notification* notifications, size_t capacity) {
  return c_boundary([&] {
    require(notifications, "the array of notifications");
    return static_cast<int>(checked(monitor).get({notifications, std::min<size_t>(capacity, INT_MAX)}));
  });
}

int pindown_monitor_probe(pindown_monitor* monitor, const void* addr, size_t length) {
  return c_boundary([&] { checked(monitor).probe(checked_pages(addr, length)); });
}

uint64_t pindown_monitor_count(pindown_monitor* monitor, const void* addr, size_t length) {
  return monitor != nullptr ? reinterpret_cast<WatchList*>(monitor)->count(pages_of(addr, length)) : 0;
}
