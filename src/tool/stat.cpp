// `pindown stat`.
#include <fcntl.h>

#include <boost/algorithm/string/predicate.hpp>
#include <filesystem>
#include <iostream>
#include <map>
#include <set>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "plugin/job/report.hpp"
#include "tool/commands.hpp"
#include "tool/process_stats.hpp"

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;
using detail::text_of;
using Job = std::vector<ProcessStats>;

Job read_folder(const fs::path& folder, Json& skipped) {
  std::error_code error;
  const std::set<fs::path> files(fs::directory_iterator(folder, error), fs::directory_iterator());
  if (error) detail::fail_errno(error.value(), "cannot read ", folder);
  Job job;
  for (const fs::path& path : files) {
    try {
      if (!boost::iequals(path.extension().string(), ".json"))
        throw std::runtime_error("its name does not end in .json");
      const detail::Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK));
      if (!file) detail::fail_errno(errno, "it cannot be opened");
      job.push_back(ProcessStats::read(file.get()));
    } catch (const std::runtime_error& why) {
      skipped.push_back({{"file", path.filename()}, {"reason", why.what()}});
      complain("skipping ", printable(path.filename()), ": ", why.what());
    }
  }
  return job;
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
    if (often(one.uncached, one)) {
      const char* fix = one.reason.find("shared") != std::string::npos ? " Load the kernel module."
                        : one.reason.find("budget") != std::string::npos
                            ? " Raise PINDOWN_MAX_BYTES."
                            : " See the guide to troubleshooting.";
      ++processes[text_of("Memory could not be kept: ", one.reason, ".", fix)];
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
  if (total.calls() == 0) {
    processes
        ["The cache was never called. The job used no RDMA transport, or a UCX or Open MPI that `pindown "
         "info` does not support."] = job.size();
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
               {"registered", bytes_text(static_cast<double>(total.bytes_registered))},
               {"sum of peaks", bytes_text(static_cast<double>(total.peak_bytes))}});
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
  const Job job = read_folder(arguments.stats_folder, skipped);
  if (job.empty())
    detail::fail(ENOENT, fs::path(arguments.stats_folder),
                 " has no statistics; start the job with `pindown run --stats`");
  ProcessStats total{};
  for (const ProcessStats& one : job) {
    for (const job::Counter& counter : job::kCounters)
      total.*counter.field += std::min(one.*counter.field, UINT64_MAX - total.*counter.field);
  }
  Json report = new_report("stat");
  report["processes"] = job.size();
  report.update(total.counters());
  report["outliers"] = outliers_of(job);
  report["advice"] = advice_for(job, total);
  report["skipped"] = skipped;
  arguments.json ? print_json(report) : print(report, total);
  return kFine;
}

}  // namespace pindown::tool
