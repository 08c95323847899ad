// `pindown top`.
#include <unistd.h>

#include <iomanip>
#include <iostream>
#include <thread>

#include "tool/commands.hpp"
#include "tool/node_processes.hpp"

namespace pindown::tool {
namespace {

using Seen = std::vector<NodeProcess>;

struct Totals {
  explicit Totals(const Seen& processes) {
    if (processes.empty()) node = 0;
    for (const NodeProcess& one : processes) {
      unknown += one.pinned_bytes ? 0 : 1;
      if (!one.pinned_bytes) continue;
      node = node.value_or(0) + *one.pinned_bytes;
      users[one.user] += *one.pinned_bytes;
      if (!one.job.empty()) jobs[{one.user, one.job}] += *one.pinned_bytes;
    }
    if (unknown == 0) return;
    if (node == 0U) node.reset();
    std::erase_if(users, [](const auto& user) { return user.second == 0; });
    std::erase_if(jobs, [](const auto& job) { return job.second == 0; });
  }

  size_t unknown = 0;  // processes that the totals leave out
  std::optional<uint64_t> node;
  std::map<std::string, uint64_t> users;
  std::map<std::pair<std::string, std::string>, uint64_t> jobs;
};

// Null unless pindown sees the process's cache.
const ProcessStats* counts_of(const NodeProcess& one) {
  return one.stats && one.stats->sees_a_cache ? &*one.stats : nullptr;
}
const char* protection_text(const NodeProcess& one) {
  return one.protection ? name_of(*one.protection) : "unknown";
}
const char* state_text(const NodeProcess& one) { return one.is_stopped ? "stopped" : "running"; }
std::string pinned_text(std::optional<uint64_t> bytes) {
  return bytes ? bytes_text(static_cast<double>(*bytes)) : "-";
}
std::string number_text(std::optional<uint64_t> number) { return number ? std::to_string(*number) : "-"; }

void print_for_a_reader(const Seen& now, const Seen& before) {
  if (now.empty()) {
    std::cout << (geteuid() == 0 ? "No process" : "None of your processes")
              << " on this node is a rank, or has pinned memory.\n";
    return;
  }
  Table rows{{"USER", "JOB", "RANK", "PID", "PROGRAM", "STATE", "PROTECTION", "PINNED", "HITS", "LATELY",
              "REGISTERING", "SAVED"}};
  for (const NodeProcess& one : now) {
    rows.push_back({one.user, one.job.empty() ? "-" : one.job, number_text(one.rank), std::to_string(one.pid),
                    one.program, state_text(one), protection_text(one), pinned_text(one.pinned_bytes)});
    if (const ProcessStats* counts = counts_of(one)) {
      const auto found = std::ranges::find(before, one.pid, &NodeProcess::pid);
      const ProcessStats& earlier = found != before.end() && found->stats ? *found->stats : *counts;
      rows.back().insert(
          rows.back().end(),
          {counts->hit_rate(),
           percent_text(static_cast<double>(counts->hits - earlier.hits), counts->calls() - earlier.calls()),
           counts->seconds_registering.text(), number_text(counts->stale_requests)});
    }
    rows.back().resize(rows.front().size(), "-");
  }
  print_table(rows);

  const Totals totals(now);
  Table sums{{},
             {"Pinned in all", pinned_text(totals.node) +
                                   (totals.unknown != 0 ? ", and an unknown amount by " +
                                                              counted(totals.unknown, "process", "processes")
                                                        : "")}};
  for (const auto& [user, bytes] : totals.users) {
    sums.push_back({"  by " + user, pinned_text(bytes)});
    for (const auto& [job, part] : totals.jobs) {
      if (job.first == user) sums.push_back({"    in job " + job.second, pinned_text(part)});
    }
  }
  print_table(sums);
  std::cout << "\nPINNED: by the kernel's count.  HITS: requests that needed no registration.  LATELY: the "
               "same, since the last update.\n"
               "REGISTERING: its share of the run.  SAVED: requests to which a stock stack would have given "
               "old pages.  -: unknown.\n";
}

void print_as_json(const Seen& processes) {
  const Totals totals(processes);
  Json report = new_report("top", 2);
  report.update({{"pinned_bytes", or_null(totals.node)},
                 {"unknown_processes", totals.unknown},
                 {"users", Json::array()},
                 {"jobs", Json::array()},
                 {"processes", Json::array()}});
  for (const auto& [user, bytes] : totals.users)
    report["users"].push_back({{"user", user}, {"pinned_bytes", bytes}});
  for (const auto& [job, bytes] : totals.jobs)
    report["jobs"].push_back({{"user", job.first}, {"job", job.second}, {"pinned_bytes", bytes}});
  for (const NodeProcess& one : processes) {
    Json row{{"user", one.user},
             {"job", only_if(!one.job.empty(), one.job)},
             {"rank", or_null(one.rank)},
             {"pid", one.pid},
             {"program", one.program},
             {"state", state_text(one)},
             {"protection", protection_text(one)},
             {"pinned_bytes", or_null(one.pinned_bytes)}};
    if (one.stats) {
      row.update(
          {{"host", one.stats->host}, {"monitor", one.stats->monitor_name}, {"stacks", Json::array()}});
      for (const ProcessStats::Stack& stack : one.stats->stacks) row["stacks"].push_back(stack.text());
    }
    if (const ProcessStats* counts = counts_of(one)) counts->add_to(row);
    report["processes"].push_back(row);
  }
  print_json(report, -1);
}

// Prometheus keeps the label "job" for itself. A value that is unknown has no sample.
void print_for_prometheus(const Seen& processes) {
  const auto label = [](const char* name, const std::string& value) {
    return detail::text_of(name, '=', std::quoted(printable(value)));
  };
  const auto begin = [](const char* name, const char* type, const char* help) {
    std::cout << "# HELP pindown_" << name << ' ' << help << "\n# TYPE pindown_" << name << ' ' << type
              << '\n';
  };
  const auto for_each_process = [&](const char* name, const char* type, const char* help,
                                    const std::function<Json(const NodeProcess&)>& value_of) {
    begin(name, type, help);
    for (const NodeProcess& one : processes) {
      const Json value = value_of(one);
      if (value.is_null()) continue;
      std::cout << "pindown_" << name << '{' << label("user", one.user) << ',' << label("job_id", one.job)
                << ',' << label("rank", one.rank ? number_text(one.rank) : "") << ','
                << label("pid", std::to_string(one.pid)) << ',' << label("program", one.program) << ','
                << label("protection", protection_text(one)) << "} " << value << '\n';
    }
  };
  const auto figure = [](const char* name) {
    return [name](const NodeProcess& one) {
      Json figures;
      if (const ProcessStats* counts = counts_of(one)) counts->add_to(figures);
      return figures[name];
    };
  };

  const Totals totals(processes);
  begin("node_pinned_bytes", "gauge", "Pinned by all the processes that are shown, by the kernel's count.");
  if (totals.node) std::cout << "pindown_node_pinned_bytes " << *totals.node << '\n';
  begin("unknown_processes", "gauge", "Processes whose pinned memory is unknown, and in no total.");
  std::cout << "pindown_unknown_processes " << totals.unknown << '\n';
  begin("user_pinned_bytes", "gauge", "Pinned by a user.");
  for (const auto& [user, bytes] : totals.users)
    std::cout << "pindown_user_pinned_bytes{" << label("user", user) << "} " << bytes << '\n';
  begin("job_pinned_bytes", "gauge", "Pinned by a job on this node.");
  for (const auto& [job, bytes] : totals.jobs)
    std::cout << "pindown_job_pinned_bytes{" << label("user", job.first) << ',' << label("job_id", job.second)
              << "} " << bytes << '\n';
  for_each_process("process_pinned_bytes", "gauge", "Pinned by a process.",
                   [](const NodeProcess& one) { return or_null(one.pinned_bytes); });
  for_each_process("process_stopped", "gauge", "Whether it is stopped or frozen.",
                   [](const NodeProcess& one) { return Json(one.is_stopped ? 1 : 0); });
  for_each_process("hits_total", "counter", "Requests that needed no registration.", figure("hits"));
  for_each_process("misses_total", "counter", "Requests that needed one.", figure("misses"));
  for_each_process("register_seconds_total", "counter", "Time spent registering and deregistering.",
                   figure("register_seconds"));
  for_each_process("stale_requests_total", "counter",
                   "Requests to which a stock stack would have given old pages.", figure("stale_requests"));
}

}  // namespace

int top(const Arguments& arguments) {
  const bool is_live = isatty(STDOUT_FILENO) != 0 && !arguments.prometheus;
  const unsigned count = arguments.count == 0 && !is_live ? 1 : arguments.count;
  Seen before;
  for (unsigned shown = 1;; ++shown) {
    Seen now = node_processes();
    if (arguments.prometheus) {
      print_for_prometheus(now);
    } else if (arguments.json) {
      print_as_json(now);
    } else {
      if (is_live && count != 1) std::cout << "\033[H\033[J";
      print_for_a_reader(now, before);
    }
    if (!std::cout.flush() || shown == count) return kFine;  // main reports the failure
    before = std::move(now);
    std::this_thread::sleep_for(std::chrono::duration<double>(arguments.seconds));
  }
}

}  // namespace pindown::tool
