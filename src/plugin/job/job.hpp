// What the plugins share: caches that suit the process's place in its job.
#pragma once

#include <pindown/pindown.h>

#include <cerrno>

#include "plugin/job/record.hpp"

namespace pindown::job {

// Why nothing could be kept with these options and the environment, or null.
PINDOWN_EXPORT const char* objection_to(pindown_options options = {}) noexcept;
// The same for a stack's own cache, which we would only guard.
PINDOWN_EXPORT const char* objection_to_a_guard() noexcept;

// A cache with this rank's share of the node's budget. It never fails a registration for that budget's
// sake. Null if it cannot be made, after saying why.
PINDOWN_EXPORT pindown_cache* create_cache(const pindown_backend& backend,
                                           pindown_options options = {}) noexcept;
PINDOWN_EXPORT void destroy_cache(pindown_cache* cache) noexcept;

// Whether ibv_fork_init is in force, or the user has asked for it. Our own caches then keep nothing.
PINDOWN_EXPORT bool fork_init_stands() noexcept;

// What a backend returns after a stack has failed to register, by errno. The cache evicts only for want of
// room.
inline int status_after_failed_pin(int otherwise) noexcept {
  if (errno == ENOMEM || errno == ENOSPC || errno == EAGAIN) return -ENOMEM;
  return errno == EFAULT || errno == EINVAL || errno == EPERM || errno == EOPNOTSUPP ? -errno : otherwise;
}

// Set while the calling thread pins for the Open MPI plugin, so that the UCX plugin does not cache it again.
PINDOWN_EXPORT extern constinit thread_local bool pinning_for_a_cache [[gnu::tls_model("initial-exec")]];

}  // namespace pindown::job
