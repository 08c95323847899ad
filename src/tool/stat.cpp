// `pindown stat`.
#include <boost/algorithm/string/join.hpp>
#include <iostream>

#include "plugin/switches.hpp"
#include "tool/commands.hpp"
#include "tool/findings.hpp"
#include "tool/job_text.hpp"
#include "tool/moment.hpp"
#include "tool/stats_files.hpp"

namespace pindown::tool {
namespace {

StatsFiles read_files(const Arguments& arguments) {
  constexpr size_t kMostNamed = 20;
  const std::vector<std::string> paths =
      !arguments.paths.empty() ? arguments.paths : std::vector{plugin::trimmed_setting("PINDOWN_STATS")};
  if (paths.front().empty()) throw std::runtime_error("stat needs the folder that was given to --stats");
  StatsFiles files(paths);
  for (const auto& [file, reason] :
       std::span(files.skipped).first(std::min(files.skipped.size(), kMostNamed)))
    warn("skipping ", printable(file), ": ", reason);
  if (files.skipped.size() > kMostNamed)
    warn("skipping ", files.skipped.size() - kMostNamed, " more, which --json names");
  if (files.forbidden != 0) warn("leaving out ", files.forbidden, " files and folders that you may not read");
  if (files.processes.empty())
    detail::fail(ENOENT, std::filesystem::path(boost::join(paths, ", ")),
                 " has no statistics; start the job with `pindown run --stats`");
  return files;
}

std::function<bool(const Job&)> filter_for(const Arguments& arguments) {
  const double since = arguments.since ? parse_moment("--since", *arguments.since, false) : -HUGE_VAL;
  const double until = arguments.until ? parse_moment("--until", *arguments.until, true) : HUGE_VAL;
  if (since > until) throw std::runtime_error("--since is later than --until");
  return [=](const Job& job) {
    const auto allows = [](const std::vector<std::string>& wanted, const std::string& value) {
      return wanted.empty() || std::ranges::count(wanted, value) != 0;
    };
    return job.latest_end() >= since && job.start() < until &&
           allows(arguments.protections, name_of(job.protection())) &&
           (!arguments.unprotected || is_unprotected(job.protection())) &&
           allows(arguments.users, job.leader().user) &&
           (allows(arguments.jobs, job.name) ||
            allows(arguments.jobs, job.name.substr(0, job.name.rfind('#'))));
  };
}

Json summary_of(const Job& job, const Runs& missing) {
  const ProcessStats& leader = job.leader();
  Json json{{"name", job.name},
            {"id", only_if(!leader.job.empty(), leader.job)},
            {"user", only_if(!leader.user.empty(), leader.user)},
            {"program", leader.program},
            {"release", only_if(!leader.release.empty(), leader.release)},
            {"start", only_if(leader.start.has_value(), job.start())},
            {"end", job.end()},
            {"hosts", job.hosts()},
            {"processes", job.processes.size()},
            {"unfinished", std::ranges::count(job.processes, false, &ProcessStats::finished)},
            {"missing_ranks", missing},
            {"protection", name_of(job.protection())},
            {"max_bytes", only_if(leader.max_bytes != 0, leader.max_bytes)}};
  sum_of(job.processes).add_to(json);
  return json;
}

// The sums and the findings are over all of the jobs.
Json report_on(const std::vector<Job>& jobs, const StatsFiles& files) {
  std::vector<const ProcessStats*> all;
  for (const Job& job : jobs) all.insert(all.end(), job.processes.begin(), job.processes.end());
  Json report = new_report("stat", 2);
  report["processes"] = all.size();
  sum_of(all).add_to(report);
  report["stacks"] = stacks_of(all);
  report["doubts"] = doubts_of(all);
  report["outliers"] = jobs.size() == 1 ? outliers_of(all) : Json::array();
  report["call_sites"] = call_sites_of(all);
  report["advice"] = all.empty() ? Json::array() : advice_for(all);
  Json& skipped = report["skipped"] = Json::array();
  for (const auto& [file, reason] : files.skipped) skipped.push_back({{"file", file}, {"reason", reason}});
  Json& summaries = report["jobs"] = Json::array();
  for (const Job& job : jobs)
    summaries.push_back(summary_of(job, files.has_a_folder ? job.missing_ranks() : Runs()));
  return report;
}

}  // namespace

int stat(const Arguments& arguments) {
  const auto is_wanted = filter_for(arguments);
  const StatsFiles files = read_files(arguments);
  std::vector<Job> jobs = Job::all_among(files.processes);
  const size_t found = jobs.size();
  std::erase_if(jobs, std::not_fn(is_wanted));
  if (jobs.empty() && !arguments.jobs.empty())
    detail::fail(ENOENT, "none of the ", counted(found, "job", "jobs"), " there is ",
                 boost::join(arguments.jobs, " or "), " and passes the filters");

  if (arguments.json) {
    print_json(report_on(jobs, files));
  } else if (jobs.empty()) {
    std::cout << "None of the " << counted(found, "job", "jobs") << " there passes the filters.\n";
  } else if (found == 1 || !arguments.jobs.empty()) {
    for (const Job& job : jobs) {
      if (&job != jobs.data()) std::cout << "\n\n";
      print_job(job, files.has_a_folder ? job.missing_ranks() : Runs());
    }
  } else {
    print_jobs(jobs, files.has_a_folder);
  }
  if (std::ranges::any_of(jobs, job::is_unprotected, &Job::protection)) return kFindings;
  // Before version 3, a rank that was killed left no file either.
  const auto lacks_ranks = [](const Job& job) { return job.leader().start && !job.missing_ranks().empty(); };
  const bool lacks_files = files.forbidden != 0 || std::ranges::any_of(files.skipped, [](const auto& one) {
                             return std::filesystem::path(one.file).extension() == ".json";
                           });
  return lacks_files || (files.has_a_folder && std::ranges::any_of(jobs, lacks_ranks)) ? kNotKnown : kFine;
}

}  // namespace pindown::tool
