// A monitor for each verbs context, and registrations that it watches.
#include <pindown/verbs.h>

#include <map>

#include "api/watch_list.hpp"
#include "transport/verbs.hpp"

using namespace pindown::detail;

namespace {

struct Monitors {
  std::mutex mutex;
  std::map<ibv_context*, WatchList*> by_context;

  // A parent's monitor does not count.
  WatchList* find(ibv_context* context) {
    const auto found = by_context.find(context);
    return found != by_context.end() && !found->second->inherited() ? found->second : nullptr;
  }
};
// Never destroyed, as regions may be deregistered until the process ends.
Monitors& monitors = *new Monitors;
const int atfork_error = pthread_atfork([] { monitors.mutex.lock(); }, [] { monitors.mutex.unlock(); },
                                        [] { monitors.mutex.unlock(); });

WatchList* monitor_of(ibv_context* context) {
  const std::lock_guard locked(monitors.mutex);
  return monitors.find(context);
}

}  // namespace

int pindown_verbs_monitor_create(ibv_context* context, uint64_t* counter, const pindown_options* options,
                                 pindown_monitor** monitor) {
  return c_boundary([&] {
    pindown_monitor*& result = result_slot(monitor);
    require(context, "the context");
    if (atfork_error != 0) fail_errno(atfork_error, "pthread_atfork");
    auto made = std::make_unique<WatchList>(counter, options);
    const std::lock_guard locked(monitors.mutex);
    if (monitors.find(context) != nullptr) fail(EBUSY, "the context has a monitor already");
    monitors.by_context[context] = made.get();
    made->on_destroy = [context] {
      const std::lock_guard erasing(monitors.mutex);
      monitors.by_context.erase(context);
    };
    result = reinterpret_cast<pindown_monitor*>(made.release());
  });
}

int pindown_reg_mr(ibv_pd* pd, void* addr, size_t length, uint64_t hca_va, unsigned access, unsigned flags,
                   ibv_mr** mr) {
  return c_boundary([&] {
    ibv_mr*& result = result_slot(mr);
    require(pd, "the protection domain");
    const Range pages = checked_pages(addr, length);
    check_iova(addr, length, hca_va);
    if ((flags & ~PINDOWN_REG_WATCH) != 0) fail(EINVAL, "unknown flags 0x", std::hex, flags);
    required_verbs();
    const auto pin = [&] {
      const pindown_pin_request request{sizeof(request),     addr, length, hca_va, access,
                                        PINDOWN_MEMORY_HOST, 0,    -1};
      if (const int status = register_region(pd, request, result)) {
        fail_errno(-status, "cannot register ", length, " bytes at ", addr);
      }
      return reinterpret_cast<uintptr_t>(result);
    };
    if ((flags & PINDOWN_REG_WATCH) == 0) return static_cast<void>(pin());
    WatchList* monitor = monitor_of(pd->context);
    if (monitor == nullptr) fail(ENOENT, "the context has no monitor; call pindown_verbs_monitor_create");
    monitor->watch_while(pages, pin);
  });
}

int pindown_dereg_mr(ibv_mr* mr) {
  return c_boundary([&] {
    require(mr, "the region");
    if (WatchList* monitor = monitor_of(mr->context)) monitor->unwatch(reinterpret_cast<uintptr_t>(mr));
    if (const int error = required_verbs().dereg_mr(mr)) fail_errno(error, "ibv_dereg_mr");
  });
}
