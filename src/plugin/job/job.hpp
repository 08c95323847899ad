// What the plugins share: the process's place in its job, and caches that suit it.
#pragma once

#include <pindown/pindown.h>

#include <optional>

#include "plugin/entries.h"

namespace pindown::job {

struct Place {
  std::optional<uint32_t> rank;
  uint32_t local_ranks = 1;
};
// Asks PMIx the first time. With no launcher, the process is the one rank of its node.
Place place() noexcept;
// As place, but never connects to PMIx.
Place known_place();

// Why no cache could be made with these options and the environment, or null.
PINDOWN_EXPORT const char* objection_to(pindown_options options = {}) noexcept;

// A cache with this rank's share of the node's budget. It never fails a registration for that budget's
// sake. Null if it cannot be made, after saying why.
PINDOWN_EXPORT pindown_cache* create_cache(const pindown_backend& backend,
                                           pindown_options options = {}) noexcept;
PINDOWN_EXPORT void destroy_cache(pindown_cache* cache) noexcept;

// Set while the calling thread pins for the Open MPI plugin, so that the UCX plugin does not cache it again.
PINDOWN_EXPORT extern constinit thread_local bool pinning_for_a_cache [[gnu::tls_model("initial-exec")]];

}  // namespace pindown::job
