#include "config/system_limits.hpp"

#include <linux/capability.h>
#include <sys/resource.h>

#include <fstream>
#include <span>

#include "base/error.hpp"
#include "base/process_status.hpp"
#include "base/range.hpp"
#include "base/system.hpp"

namespace pindown::detail {
namespace {

// The kernel asks for the capability in the first user namespace, so a rootless container's root lacks it.
bool exempt_from_pin_limit() noexcept {
  constexpr ino_t kFirstUserNamespace = 0xefff'fffd;
  struct stat space {};
  if (stat("/proc/thread-self/ns/user", &space) == 0 && space.st_ino != kFirstUserNamespace) return false;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  raw_syscall(SYS_capget, &header, sets.data());
  return (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

// Adds the limits in the folders from the group's up to the hierarchy's root, which has a container's limit.
// Not with std::filesystem, whose paths free twice when memory runs out in GCC 12's library.
void add_limits(std::vector<CgroupLimit>& limits, const std::string& root, std::string group,
                std::span<const char* const> files) {
  // Docker's version 1 layout names the group by the host's path, and mounts only the container's part of it.
  while (!group.empty() && access((root + group).c_str(), F_OK) != 0) group.erase(0, group.find('/', 1));
  for (group += '/'; group.find('/') != std::string::npos;) {
    group.resize(group.rfind('/'));
    for (const char* file : files) {
      if (uint64_t limit = 0; std::ifstream(text_of(root, group, '/', file)) >> limit)
        limits.push_back({root + group, limit});
    }
  }
}

}  // namespace

uint64_t pin_limit() noexcept {
  rlimit limit{};
  const bool is_set = getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  return is_set && !exempt_from_pin_limit() ? limit.rlim_cur : UINT64_MAX;
}

uint64_t highest_pin_limit() noexcept {
  rlimit limit{};
  return pin_limit() != UINT64_MAX && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 ? limit.rlim_max : UINT64_MAX;
}

uint64_t pinned_on_node() {
  std::ostringstream counts;
  counts << std::ifstream("/proc/vmstat").rdbuf();
  const uint64_t pinned = number_after(counts.view(), "nr_foll_pin_acquired");
  return (pinned - std::min(pinned, number_after(counts.view(), "nr_foll_pin_released"))) * page_size();
}

std::string describe_pin_limit() {
  const uint64_t limit = pin_limit();
  if (limit == UINT64_MAX)
    return "RLIMIT_MEMLOCK does not apply, so the limit is the device's or the memory's";
  return text_of("RLIMIT_MEMLOCK is ", limit, " bytes (raise it with ulimit -l)");
}

uint64_t physical_memory() noexcept { return sysconf(_SC_PHYS_PAGES) * page_size(); }

std::vector<CgroupLimit> cgroup_memory_limits(const std::string& membership, const std::string& mount) {
  // Above memory.high the kernel throttles the job while it tries to reclaim, and pinned pages stay.
  constexpr std::array kVersion2{"memory.max", "memory.high"};
  constexpr std::array kVersion1{"memory.limit_in_bytes"};
  std::vector<CgroupLimit> limits;
  std::ifstream lines(membership);
  for (std::string id, controllers, group;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group);) {
    if (controllers.empty()) add_limits(limits, mount, group, kVersion2);
    if (text_of(',', controllers, ',').find(",memory,") == std::string::npos) continue;
    // Controllers that share a hierarchy are mounted under their joint name, or linked by their own.
    add_limits(limits, mount + "/memory", group, kVersion1);
    if (controllers != "memory") add_limits(limits, text_of(mount, '/', controllers), group, kVersion1);
  }
  return limits;
}

uint64_t cgroup_memory_limit(const std::vector<CgroupLimit>& limits) noexcept {
  return limits.empty() ? UINT64_MAX : std::ranges::min_element(limits, {}, &CgroupLimit::bytes)->bytes;
}

}  // namespace pindown::detail
