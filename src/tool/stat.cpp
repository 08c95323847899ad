// `pindown stat`.
#include <filesystem>
#include <iostream>
#include <map>
#include <set>

#include "base/error.hpp"
#include "plugin/job/remedies.hpp"
#include "plugin/job/report.hpp"
#include "tool/commands.hpp"
#include "tool/process_stats.hpp"

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;
using detail::text_of;
using Job = std::vector<ProcessStats>;

// As "0-3, 7".
std::string runs_of(const std::set<uint64_t>& ranks) {
  std::string text;
  for (const uint64_t rank : ranks) {
    const bool continues = rank != 0 && ranks.contains(rank - 1);
    if (!continues) text += text_of(text.empty() ? "" : ", ", rank);
    if (continues && !ranks.contains(rank + 1)) text += text_of('-', rank);
  }
  return text;
}

// Those that left no file, by the size of the job that the others report.
std::set<uint64_t> missing_ranks(const Job& job) {
  constexpr uint64_t kMostRanks = 10'000'000;
  const uint64_t ranks = std::min(std::ranges::max(job, {}, &ProcessStats::ranks).ranks, kMostRanks);
  std::set<uint64_t> missing;
  for (uint64_t rank = 0; rank < ranks; ++rank) missing.insert(missing.end(), rank);
  // A wrapper script leaves an empty file under its rank's number, even if the rank itself was killed.
  const auto used_a_stack = [](const ProcessStats& one) { return !one.stacks.empty() || one.calls() != 0; };
  const bool any_did = std::ranges::any_of(job, used_a_stack);
  const auto is_a_wrapper = [&](const ProcessStats& one) {
    return any_did && !used_a_stack(one) && one.program.ends_with("sh");
  };
  for (const ProcessStats& one : job) {
    if (!is_a_wrapper(one)) missing.erase(one.rank.value_or(UINT64_MAX));
  }
  return missing;
}

// Each way in which a stack was served, with its ranks.
Json stacks_of(const Job& job) {
  std::map<ProcessStats::Stack, std::pair<size_t, std::set<uint64_t>>> users;
  for (const ProcessStats& one : job) {
    for (const ProcessStats::Stack& stack : one.stacks) {
      ++users[stack].first;
      if (one.rank) users[stack].second.insert(*one.rank);
    }
  }
  Json stacks = Json::array();
  for (const auto& [stack, processes] : users) {
    stacks.push_back({{"name", stack.name},
                      {"way", stack.way},
                      {"why", stack.why},
                      {"protected", stack.way != "stock"},
                      {"processes", processes.first},
                      {"ranks", processes.second}});
  }
  return stacks;
}

// Each cause of doubt, with what its processes did about it.
Json doubts_of(const Job& job) {
  std::map<std::pair<std::string, std::string>, size_t> processes;
  for (const ProcessStats& one : job) {
    if (!one.doubt.empty()) ++processes[{one.doubt, one.monitor_name}];
  }
  Json doubts = Json::array();
  for (const auto& [doubt, count] : processes) {
    doubts.push_back({{"cause", doubt.first},
                      {"monitor", doubt.second},
                      {"partly_protected", doubt.second == "hooks"},
                      {"processes", count}});
  }
  return doubts;
}

// The ranks whose count is several times the median, the farthest first.
Json outliers_of(Job job) {
  constexpr uint64_t kFactor = 3;
  constexpr uint64_t kNoise = 20;
  constexpr size_t kMostShown = 3;
  std::erase_if(job, [](const ProcessStats& one) { return one.calls() == 0; });
  Json outliers = Json::array();
  for (const job::Counter& counter : job::kCounters) {
    const auto field = counter.field;
    if (job.empty() ||
        std::ranges::count(std::array{"misses", "invalidations", "evictions", "uncached", "peak_bytes"},
                           std::string_view(counter.name)) == 0)
      continue;
    std::ranges::stable_sort(job, std::greater(), field);
    const uint64_t median = job[job.size() / 2].*field;
    for (size_t i = 0;
         i < std::min(kMostShown, job.size()) && job[i].*field / kFactor > std::max(median, kNoise); ++i) {
      outliers.push_back({{"process", job[i].label()},
                          {"counter", counter.name},
                          {"value", job[i].*field},
                          {"median", median}});
    }
  }
  return outliers;
}

Json advice_for(const Job& job, const ProcessStats& total) {
  const auto often = [](uint64_t count, const ProcessStats& one) {
    return count >= 10 && static_cast<double>(count) > one.calls() / 20;
  };
  std::map<std::string, size_t> processes;  // by the advice that they need
  for (const ProcessStats& one : job) {
    if (often(one.evictions, one)) {
      ++processes[text_of(
          "The budget of ", bytes_text(static_cast<double>(one.max_bytes)),
          " or the pin limit forces evictions. Raise PINDOWN_MAX_BYTES, PINDOWN_MAX_REGIONS or ulimit -l.")];
    }
    for (const auto& [reason, count] : one.uncached_by_reason) {
      if (often(count, one))
        ++processes[text_of("Memory could not be kept: ", reason, ". ", job::remedy_for(reason))];
    }
    if (often(one.invalidations / 4, one)) {
      ++processes
          ["Buffers often return to the kernel between transfers. Reuse them, or raise "
           "MALLOC_MMAP_THRESHOLD_ and MALLOC_TRIM_THRESHOLD_."];
    }
    if (one.failures > 0)
      ++processes["Registrations failed. Check ulimit -l, and that the buffers are writable."];
    if (one.monitor_name == "strict" || one.monitor_name == "uffd" || one.monitor_name == "hooks") {
      ++processes[text_of("The '", one.monitor_name,
                          "' monitor is slower or sees less than the default. Load the kernel module, or see "
                          "`pindown info`.")];
    }
  }
  if (total.calls() == 0 &&
      std::ranges::all_of(job, [](const ProcessStats& one) { return one.stacks.empty(); })) {
    processes
        ["The cache was never called. The job used no RDMA transport, or a stack that pindown does not "
         "serve."] = job.size();
  }
  Json advice = Json::array();
  for (const auto& [text, count] : processes) advice.push_back({{"text", text}, {"processes", count}});
  return advice;
}

void print(const Json& report, const ProcessStats& total) {
  print_table({{"processes", report["processes"].dump()},
               {"hits", text_of(total.hits, " (", total.hit_rate(), ")")},
               {"misses", text_of(total.misses)},
               {"invalidations", text_of(total.invalidations)},
               {"evictions", text_of(total.evictions)},
               {"not kept", text_of(total.uncached)},
               {"recycled", text_of(total.recycled)},
               {"registered", bytes_text(static_cast<double>(total.bytes_registered))},
               {"sum of peaks", bytes_text(static_cast<double>(total.peak_bytes))}});
  for (const auto& [reason, count] : total.uncached_by_reason)
    std::cout << "  " << count << " not kept: " << printable(reason) << '\n';
  if (!report["stacks"].empty() || !report["missing_ranks"].empty()) std::cout << '\n';
  for (const Json& stack : report["stacks"]) {
    const std::string who = stack["ranks"].empty() ? text_of(stack["processes"], " with no rank")
                                                   : "ranks " + runs_of(stack["ranks"]);
    std::cout << (stack["protected"] == true ? "" : "UNPROTECTED: ")
              << printable(ProcessStats::Stack{stack["name"], stack["way"], stack["why"]}.text()) << ", in "
              << who << '\n';
  }
  for (const Json& doubt : report["doubts"]) {
    std::cout << (doubt["partly_protected"] == true ? "PARTLY PROTECTED: the" : "The") << " hooks cannot see "
              << printable(doubt["cause"]) << ", in " << doubt["processes"] << " of " << report["processes"]
              << " processes\n";
  }
  if (!report["missing_ranks"].empty()) {
    std::cout << "MISSING: ranks " << runs_of(report["missing_ranks"])
              << " left no file. They were killed, ran without pindown, or could not write to this folder.\n";
  }
  if (!report["outliers"].empty()) std::cout << "\nThese stand out:\n";
  for (const Json& one : report["outliers"]) {
    std::cout << "  " << printable(one["process"]) << ": " << one["counter"].get<std::string>() << " "
              << one["value"] << ", against a median of " << one["median"] << '\n';
  }
  std::cout << (report["advice"].empty() ? "\nThere is nothing to change.\n" : "\nWhat to change:\n");
  for (const Json& one : report["advice"]) {
    std::cout << "  " << printable(one["text"]) << " (" << one["processes"] << " of " << report["processes"]
              << ")\n";
  }
}

}  // namespace

int stat(const Arguments& arguments) {
  Json skipped = Json::array();
  const Job job = ProcessStats::read_folder(arguments.stats_folder, skipped);
  if (job.empty())
    detail::fail(ENOENT, fs::path(arguments.stats_folder),
                 " has no statistics; start the job with `pindown run --stats`");
  ProcessStats total{};
  for (const ProcessStats& one : job) {
    for (const job::Counter& counter : job::kCounters)
      total.*counter.field += std::min(one.*counter.field, UINT64_MAX - total.*counter.field);
    for (const auto& [reason, count] : one.uncached_by_reason) total.uncached_by_reason[reason] += count;
  }
  Json report = new_report("stat");
  report["processes"] = job.size();
  report.update(total.counters());
  report["uncached_by_reason"] = total.uncached_by_reason;
  report["stacks"] = stacks_of(job);
  report["doubts"] = doubts_of(job);
  report["missing_ranks"] = missing_ranks(job);
  report["outliers"] = outliers_of(job);
  report["advice"] = advice_for(job, total);
  report["skipped"] = skipped;
  arguments.json ? print_json(report) : print(report, total);
  return kFine;
}

}  // namespace pindown::tool
