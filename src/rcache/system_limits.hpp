// What the system lets this process pin.
#pragma once

#include <cstdint>
#include <string>

namespace pindown::detail {

// RLIMIT_MEMLOCK, or UINT64_MAX if the process is exempt.
uint64_t pin_limit() noexcept;
// For the text of a backend's ENOMEM.
std::string describe_pin_limit();

uint64_t physical_memory() noexcept;
// The lowest memory limit of the cgroups that `membership` lists and of their ancestors, or UINT64_MAX.
uint64_t cgroup_memory_limit(const std::string& membership = "/proc/thread-self/cgroup",
                             const std::string& mount = "/sys/fs/cgroup");

}  // namespace pindown::detail
