#include "config/memory_gauge.hpp"

#include <sys/resource.h>

#include "base/process_status.hpp"
#include "base/range.hpp"
#include "config/system_limits.hpp"

namespace pindown::detail {
namespace {

// The page cache does not count, as the kernel can drop it. Version 1 sums up a group's children apart.
size_t used_in_cgroup(std::string_view stat) {
  if (stat.find("\ntotal_") != std::string_view::npos) {
    return number_after(stat, "\ntotal_active_anon") + number_after(stat, "\ntotal_inactive_anon") +
           number_after(stat, "\ntotal_unevictable");
  }
  return number_after(stat, "\nactive_anon") + number_after(stat, "\ninactive_anon") +
         number_after(stat, "\nunevictable");
}

}  // namespace

MemoryGauge::MemoryGauge() {
  node_.limit = physical_memory();
  for (const CgroupLimit& cgroup : cgroup_memory_limits()) {
    if (cgroup.bytes < node_.limit) cgroups_.push_back({cgroup.folder + "/memory.stat", cgroup.bytes});
  }
}

// The program may have closed it.
std::string_view MemoryGauge::File::read(Text& text) noexcept {
  const auto attempt = [&] {
    return raw_syscall(SYS_pread64, descriptor.get(), text.data(), text.size(), 0);
  };
  long length = attempt();
  if (length == -EBADF) {
    descriptor = open_to_read(path.c_str());
    length = attempt();
  }
  return {text.data(), static_cast<size_t>(std::max(length, 0L))};
}

size_t MemoryGauge::resident_bytes() noexcept {
  File::Text text;
  return number_after(process_.read(text), " ") * page_size();
}

size_t MemoryGauge::room() noexcept {
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {  // another process can set these
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) return 0;
  }
  return room_in_memory();
}

size_t MemoryGauge::room_in_memory() noexcept {
  File::Text text;
  const auto beyond_reserve = [](size_t left, size_t limit) { return left - std::min(left, limit / 8); };
  size_t least = beyond_reserve(number_after(node_.read(text), "MemAvailable:") << 10, node_.limit);
  for (File& cgroup : cgroups_) {
    const size_t used = std::min(used_in_cgroup(cgroup.read(text)), cgroup.limit);
    least = std::min(least, beyond_reserve(cgroup.limit - used, cgroup.limit));
  }
  return least;
}

void MemoryGauge::close() noexcept {
  process_.descriptor = Descriptor();
  node_.descriptor = Descriptor();
  for (File& cgroup : cgroups_) cgroup.descriptor = Descriptor();
}

}  // namespace pindown::detail
