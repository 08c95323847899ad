#include "rcache/budget.hpp"

#include <linux/capability.h>
#include <sys/resource.h>

#include <fstream>

#include "base/error.hpp"
#include "base/range.hpp"
#include "base/system.hpp"
#include "rcache/offer.hpp"

namespace pindown::detail {
namespace {

// The other offers are for regions that are held beyond a soft budget.
constexpr uint64_t kMostRegions = 4'000'000;
static_assert(kMostRegions < Offer::kMost);

// The kernel asks for the capability in the first user namespace, so a rootless container's root lacks it.
bool exempt_from_pin_limit() {
  constexpr ino_t kFirstUserNamespace = 0xefff'fffd;
  struct stat space {};
  if (stat("/proc/self/ns/user", &space) == 0 && space.st_ino != kFirstUserNamespace) return false;
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  raw_syscall(SYS_capget, &header, sets.data());
  return (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

uint64_t pin_limit() {
  rlimit limit{};
  return exempt_from_pin_limit() || getrlimit(RLIMIT_MEMLOCK, &limit) != 0 ? UINT64_MAX : limit.rlim_cur;
}

// Half of the memory, shared among the ranks, as pinned pages cannot be reclaimed. A quarter of the pin
// limit stays free for queues and for what is registered elsewhere.
uint64_t automatic_bytes(uint64_t ranks) {
  const uint64_t memory = std::min<uint64_t>(sysconf(_SC_PHYS_PAGES) * page_size(), cgroup_memory_limit());
  return std::min(memory / 2 / ranks, pin_limit() / 4 * 3);
}

}  // namespace

Budget::Budget(const pindown_options& settings, uint64_t backend_regions)
    : bytes{settings.max_bytes, (settings.flags & PINDOWN_SOFT_BUDGET) == 0},
      regions{settings.max_regions, bytes.hard} {
  if (bytes.most == PINDOWN_AUTO)
    bytes = {std::max<uint64_t>(automatic_bytes(settings.local_ranks), 1), false};
  if (regions.most == PINDOWN_AUTO) {
    const uint64_t share = backend_regions != 0 ? backend_regions / settings.local_ranks : UINT64_MAX;
    regions = {std::max<uint64_t>(share, 1), false};
  }
  if (regions.most > kMostRegions) regions = {kMostRegions, false};
}

uint64_t cgroup_memory_limit(const std::string& membership, const std::string& mount) {
  uint64_t lowest = UINT64_MAX;
  std::ifstream lines(membership);
  for (std::string id, controllers, group;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, group);) {
    if (!controllers.empty() && controllers != "memory") continue;
    const char* file = controllers.empty() ? "memory.max" : "memory.limit_in_bytes";
    // Not std::filesystem, whose paths free twice when memory runs out in GCC 12's library.
    for (group += '/'; !group.empty(); group.resize(group.rfind('/'))) {
      if (uint64_t limit = 0; std::ifstream(text_of(mount, '/', controllers, group, '/', file)) >> limit)
        lowest = std::min(lowest, limit);
      if (group.front() != '/') break;
    }
  }
  return lowest;
}

std::string describe_pin_limit() {
  const uint64_t limit = pin_limit();
  if (limit == UINT64_MAX)
    return "RLIMIT_MEMLOCK does not apply, so the limit is the device's or the memory's";
  return text_of("RLIMIT_MEMLOCK is ", limit, " bytes (raise it with ulimit -l)");
}

}  // namespace pindown::detail
