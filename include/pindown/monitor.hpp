// <pindown/monitor.h> for C++20, with the conventions of <pindown/pindown.hpp>.
#pragma once

#include <pindown/monitor.h>

#include <pindown/pindown.hpp>

namespace pindown {

using Notification = pindown_notification;

// It holds its own counter, so it does not move. One thread at a time may call changed and get.
class Monitor {
 public:
  explicit Monitor(const Options& options = {}) {
    const pindown_options plain = options.plain();
    internal::check(pindown_monitor_create(&counter_, &plain, &monitor_));
  }
  // The context's one monitor, which watches the regions that ask for it.
  explicit Monitor(ibv_context* context, const Options& options = {}) {
    const pindown_options plain = options.plain();
    internal::check(pindown_verbs_monitor_create(context, &counter_, &plain, &monitor_));
  }
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() { pindown_monitor_destroy(monitor_); }

  // Whether get may have something. Ask before each use of your cache.
  [[nodiscard]] bool changed() const noexcept { return pindown_monitor_count(monitor_, nullptr, 0) != last_; }

  // Returns the part of the buffer that it filled.
  std::span<Notification> get(std::span<Notification> buffer) {
    if (buffer.empty()) return buffer;
    const uint64_t now = __atomic_load_n(&counter_, __ATOMIC_ACQUIRE);
    const int filled = pindown_monitor_get(monitor_, buffer.data(), buffer.size());
    internal::check(filled < 0 ? filled : 0);
    last_ = now;
    return buffer.first(filled);
  }

  void probe(Bytes bytes) { internal::check(pindown_monitor_probe(monitor_, bytes.data(), bytes.size())); }

  void watch(Bytes bytes, uint64_t cookie) {
    internal::check(pindown_monitor_watch(monitor_, bytes.data(), bytes.size(), cookie));
  }
  void watch(Bytes bytes, uint64_t cookie, std::error_code& error) noexcept {
    error = internal::code_of(pindown_monitor_watch(monitor_, bytes.data(), bytes.size(), cookie));
  }
  // Whether there was such a watch.
  bool unwatch(uint64_t cookie) noexcept { return pindown_monitor_unwatch(monitor_, cookie) == 0; }

  [[nodiscard]] int fd() {
    int fd = -1;
    internal::check(pindown_monitor_fd(monitor_, &fd));
    return fd;
  }
  [[nodiscard]] pindown_monitor_kind kind() {
    unsigned kind = 0;
    internal::check(pindown_monitor_get_kind(monitor_, &kind));
    return static_cast<pindown_monitor_kind>(kind);
  }
  [[nodiscard]] pindown_monitor* handle() const noexcept { return monitor_; }

 private:
  uint64_t counter_ = 0;
  uint64_t last_ = 0;
  pindown_monitor* monitor_ = nullptr;
};

using MemoryRegion = std::unique_ptr<ibv_mr, internal::Destroy<pindown_dereg_mr>>;

inline MemoryRegion reg_mr(ibv_pd* pd, Bytes bytes, uint64_t hca_va, Access access,
                           unsigned flags = PINDOWN_REG_WATCH) {
  ibv_mr* mr = nullptr;
  internal::check(pindown_reg_mr(pd, const_cast<std::byte*>(bytes.data()), bytes.size(), hca_va,
                                 static_cast<unsigned>(access), flags, &mr));
  return MemoryRegion(mr);
}

// The region that a notification for a watched registration names.
inline ibv_mr* region_of(const Notification& notification) noexcept {
  return reinterpret_cast<ibv_mr*>(notification.cookie);
}

}  // namespace pindown
