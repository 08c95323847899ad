// What the plugins share: caches that suit the process's place in its job.
#pragma once

#include <pindown/verbs.h>

#include <cerrno>

#include "plugin/job/foreign_call.hpp"
#include "plugin/job/record.hpp"

namespace pindown::job {

// Why nothing could be kept with these options and the environment, or null.
PINDOWN_EXPORT const char* why_cannot_cache(pindown_options options = {}) noexcept;
// The same for a stack's own cache, which we would only guard.
PINDOWN_EXPORT const char* why_cannot_guard() noexcept;

// What a site has set for the cache that ours replaces. 0 is no limit.
struct SiteLimits {
  uint64_t bytes = 0;
  uint64_t regions = 0;
};

// A cache with this rank's share of the node's budget, or the site's limits where they are lower. It never
// fails a registration for their sake. Null if it cannot be made, after saying why.
PINDOWN_EXPORT pindown_cache* create_cache(const pindown_backend& backend, pindown_options options = {},
                                           SiteLimits limits = {}) noexcept;

// For a stack that registers by verbs. It has `int pin(address, length, access, void*& handle)` and
// `void unpin(handle)`, and `modes` are the bits of the access that are its own.
template <typename Stack>
pindown_backend backend_over(Stack& stack, unsigned modes) noexcept {
  pindown_backend backend{};
  backend.struct_size = sizeof(backend);
  backend.context = &stack;
  backend.pin = [](void* self, void* addr, size_t length, uint64_t /*iova*/, unsigned access, void** handle) {
    watch_costs();
    errno = 0;
    return static_cast<Stack*>(self)->pin(addr, length, access, *handle);
  };
  backend.unpin = [](void* self, void* handle) { static_cast<Stack*>(self)->unpin(handle); };
  backend.why_not_keep = pindown_verbs_why_not_keep;
  backend.flags = PINDOWN_BACKEND_LOCKS_MEMORY;
  backend.modes = modes;
  return backend;
}

// Whether ibv_fork_init is in force, or the user has asked for it. Our own caches then keep nothing.
PINDOWN_EXPORT bool fork_init_stands() noexcept;

// What a backend returns after a stack has failed to register, by errno. The cache evicts only for want of
// room.
inline int status_after_failed_pin(int otherwise) noexcept {
  if (errno == ENOMEM || errno == ENOSPC || errno == EAGAIN) return -ENOMEM;
  return errno == EFAULT || errno == EINVAL || errno == EPERM || errno == EOPNOTSUPP ? -errno : otherwise;
}

// While it lives, the calling thread pins for one of our caches, and no other of them may cache that again.
class PINDOWN_EXPORT PinningForACache {
 public:
  PinningForACache() noexcept;
  PinningForACache(const PinningForACache&) = delete;
  PinningForACache& operator=(const PinningForACache&) = delete;
  ~PinningForACache() { depth_ = depth_ - 1; }

  // The first test saves a hit the call that finds thread-local data.
  static bool now() noexcept { return ever_ && depth_ != 0; }

 private:
  static detail::Relaxed<bool> ever_;
  static constinit thread_local int depth_;
};

}  // namespace pindown::job
