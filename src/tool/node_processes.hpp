// The ranks on this node, and whatever else has pinned memory, as /proc shows them.
#pragma once

#include "tool/process_stats.hpp"

namespace pindown::tool {

struct NodeProcess {
  uint64_t pid = 0;
  std::string user;
  std::string program;
  std::string job;  // empty if it is unknown
  std::optional<uint64_t> rank;
  bool is_stopped = false;
  std::optional<uint64_t> pinned_bytes;  // by the kernel's count
  std::optional<Protection> protection;
  std::optional<ProcessStats> stats;
};

// The caller's own, or everyone's for root. They are in order of user, job and rank.
std::vector<NodeProcess> node_processes();

}  // namespace pindown::tool
