// How much a cache may keep pinned.
#pragma once

#include <pindown/pindown.h>

#include <string>

namespace pindown::detail {

struct Budget {
  struct Limit {
    uint64_t most;
    bool hard;  // an acquire fails rather than pass it
  };

  // `settings` comes from read_settings. `backend_regions` is 0 if the backend names no limit.
  Budget(const pindown_options& settings, uint64_t backend_regions);

  Limit bytes;
  Limit regions;
};

// The lowest memory limit of the cgroups that `membership` lists and of their ancestors, or UINT64_MAX.
uint64_t cgroup_memory_limit(const std::string& membership = "/proc/self/cgroup",
                             const std::string& mount = "/sys/fs/cgroup");

// The limit that a backend's ENOMEM most likely means.
std::string describe_pin_limit();

}  // namespace pindown::detail
