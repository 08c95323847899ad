// What a user can do about registrations that were not kept.
#pragma once

#include <array>
#include <string_view>
#include <utility>

namespace pindown::job {

inline const char* remedy_for(std::string_view reason) {
  constexpr auto kByKeyword = std::to_array<std::pair<std::string_view, const char*>>({
      {"doubt", "Allow userfaultfd, or load the kernel module."},
      {"shared", "Load the kernel module, or see PINDOWN_KEEP_SHARED in pindown(7)."},
      {"no hook", "Load the kernel module."},
      {"budget for device", "Raise PINDOWN_MAX_DEVICE_BYTES."},
      {"GPU's", "Send from plain device allocations, such as cudaMalloc's."},
      {"budget", "Raise PINDOWN_MAX_BYTES or ulimit -l."},
      {"ibv_fork_init", "Unset RDMAV_FORK_SAFE and IBV_FORK_SAFE, or under UCX set PINDOWN_UCX=guard."},
      {"userfaultfd", "Load the kernel module."},
      {"limit of mappings", "Raise vm.max_map_count."},
      {"as the module allows", "Raise the module's max_watches."},
  });
  for (const auto& [keyword, remedy] : kByKeyword) {
    if (reason.find(keyword) != std::string_view::npos) return remedy;
  }
  return "See the guide to troubleshooting.";
}

}  // namespace pindown::job
