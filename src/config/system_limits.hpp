// What the system lets this process pin.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace pindown::detail {

// RLIMIT_MEMLOCK, or UINT64_MAX if the process is exempt.
uint64_t pin_limit() noexcept;
// The most to which the process could raise that.
uint64_t highest_pin_limit() noexcept;
// By all processes. It is 0 before Linux 5.7.
uint64_t pinned_on_node();
// For the text of a backend's ENOMEM.
std::string describe_pin_limit();

uint64_t physical_memory() noexcept;

struct CgroupLimit {
  std::string folder;
  uint64_t bytes;
};
// Those of the cgroups that `membership` lists, and of their ancestors.
std::vector<CgroupLimit> cgroup_memory_limits(const std::string& membership = "/proc/thread-self/cgroup",
                                              const std::string& mount = "/sys/fs/cgroup");
// The lowest, or UINT64_MAX.
uint64_t cgroup_memory_limit(const std::vector<CgroupLimit>& limits = cgroup_memory_limits()) noexcept;

}  // namespace pindown::detail
