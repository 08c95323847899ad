#include "tool/findings.hpp"

#include "plugin/job/report.hpp"

namespace pindown::tool {

Json stacks_of(Processes processes) {
  struct Users {
    size_t processes = 0;
    std::set<uint64_t> ranks;
    std::set<std::string> hosts;
  };
  std::map<ProcessStats::Stack, Users> users;
  for (const ProcessStats* one : processes) {
    const auto add = [&](const ProcessStats::Stack& stack) {
      Users& its = users[stack];
      ++its.processes;
      its.hosts.insert(one->host);
      if (one->rank) its.ranks.insert(*one->rank);
    };
    std::ranges::for_each(one->stacks, add);
    if (one->protection == Protection::opted_out) add({"Every stack", "stock", "PINDOWN_DISABLE is set"});
  }
  Json stacks = Json::array();
  for (const auto& [stack, its] : users) {
    stacks.push_back({{"name", stack.name},
                      {"way", stack.way},
                      {"why", stack.why},
                      {"protected", stack.way != "stock"},
                      {"processes", its.processes},
                      {"ranks", its.ranks},
                      {"hosts", its.hosts}});
  }
  return stacks;
}

Json doubts_of(Processes processes) {
  std::map<std::pair<std::string, std::string>, std::pair<size_t, std::set<std::string>>> users;
  for (const ProcessStats* one : processes) {
    if (one->doubt.empty() && one->protection != Protection::partial) continue;
    auto& [count, hosts] =
        users[{one->doubt.empty() ? "any call, as there are none" : one->doubt, one->monitor_name}];
    ++count;
    hosts.insert(one->host);
  }
  Json doubts = Json::array();
  for (const auto& [doubt, its] : users) {
    doubts.push_back({{"cause", doubt.first},
                      {"monitor", doubt.second},
                      {"partly_protected", job::misses_changes(doubt.second, true)},
                      {"processes", its.first},
                      {"hosts", its.second}});
  }
  return doubts;
}

Json outliers_of(Processes processes) {
  constexpr uint64_t kFactor = 3;
  constexpr uint64_t kNoise = 20;
  constexpr size_t kMostShown = 3;
  std::vector<const ProcessStats*> active;
  std::ranges::copy_if(processes, std::back_inserter(active),
                       [](const ProcessStats* one) { return one->calls() != 0; });
  Json outliers = Json::array();
  for (const job::Counter& counter : job::kCounters) {
    const auto field = counter.field;
    if (active.empty() ||
        std::ranges::count(std::array{"misses", "invalidations", "evictions", "uncached", "peak_bytes"},
                           std::string_view(counter.name)) == 0)
      continue;
    std::ranges::stable_sort(active, std::greater(), field);
    const uint64_t median = active[active.size() / 2]->*field;
    for (size_t i = 0;
         i < std::min(kMostShown, active.size()) && active[i]->*field / kFactor > std::max(median, kNoise);
         ++i) {
      outliers.push_back({{"process", active[i]->label()},
                          {"counter", counter.name},
                          {"value", active[i]->*field},
                          {"median", median}});
    }
  }
  return outliers;
}

}  // namespace pindown::tool
