// `pindown check --mpi`.
#include <sys/utsname.h>

#include <boost/algorithm/string/join.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <iostream>
#include <set>

#include "tool/commands.hpp"
#include "tool/environment.hpp"
#include "tool/shell.hpp"
#include "tool/stats_files.hpp"
#include "tool/system.hpp"

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;
using detail::text_of;

// Within the current folder, which a cluster's nodes usually share.
class Workspace {
 public:
  Workspace() {
    std::string name = fs::current_path() / "pindown-check-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      detail::fail_errno(errno,
                         "cannot build here; change to a folder that you can write and every node sees");
    path_ = name;
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  std::string operator/(const char* name) const { return path_ / name; }

 private:
  fs::path path_;
};

std::string last_part_of(const std::string& text) {
  constexpr size_t kMost = 2000;
  return boost::trim_copy(text.substr(text.size() - std::min(text.size(), kMost)));
}

// A launcher may put a label before each line.
Json run_job(const std::vector<std::string>& command, unsigned most_seconds) {
  const Finished finished = run_and_capture(command, most_seconds);
  Json job{{"succeeded", finished.succeeded}, {"mpi", ""}, {"kinds", Json::object()}};
  std::string other_output;
  std::istringstream lines(finished.output);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line.substr(std::min(line.find("pindown-"), line.size())));
    std::string label;
    std::string kind;
    std::array<uint64_t, 3> counts{};
    double microseconds = 0;
    if (words >> label; label == "pindown-mpi" && std::getline(words, kind)) {
      std::ranges::replace(kind, '\t', ' ');
      job["mpi"] = boost::trim_copy(kind);
    } else if (label == "pindown-check" &&
               words >> kind >> counts[0] >> counts[1] >> counts[2] >> microseconds) {
      job["kinds"][kind] = {{"wrong", counts[0]},
                            {"messages", counts[1]},
                            {"registrations", counts[2]},
                            {"microseconds", microseconds}};
    } else {
      other_output += line + '\n';
    }
  }
  if (finished.timed_out)
    other_output += text_of("It was ended after ", most_seconds, " seconds (see --timeout).");
  job["output"] = last_part_of(other_output);
  return job;
}

// Null if pindown was no worse. A stack that sends wrong bytes has saved work that was needed, so its cost is
// no standard.
const char* why_worse(const Json& stock, const Json& ours, bool was_in_force) {
  constexpr double kNoisyRegistrations = 2;  // a stack may add to its own pools at any time
  constexpr double kNoisyTime = 1.5;
  if (ours.is_null()) return "not finished";
  if (ours["wrong"] > stock["wrong"]) return "wrong bytes";
  if (stock["wrong"] != 0) return nullptr;
  if (ours["registrations"] > stock["registrations"].get<double>() + kNoisyRegistrations)
    return "registers more";
  if (was_in_force && ours["microseconds"] > stock["microseconds"].get<double>() * kNoisyTime)
    return "slower";
  return nullptr;
}

struct InForce {
  std::set<std::string> ways;
  bool has_served = false;  // the job's own messages, and not only a stack's start-up
};

InForce in_force_by(const std::string& folder) {
  constexpr uint64_t kMoreThanStartUp = 30;
  InForce found;
  if (!fs::exists(folder)) return found;
  for (const ProcessStats& rank : StatsFiles({folder}).processes) {
    for (const ProcessStats::Stack& stack : rank.stacks) found.ways.insert(stack.text());
    if (!rank.monitor_name.empty()) found.ways.insert("monitor: " + rank.monitor_name);
    found.has_served = found.has_served || rank.hits + rank.uncached >= kMoreThanStartUp;
  }
  return found;
}

uint64_t total_of(const Json& job, const char* column) {
  uint64_t total = 0;
  for (const Json& kind : job["kinds"]) total += kind[column].get<uint64_t>();
  return total;
}

std::pair<Status, std::string> finding_in(const Json& report) {
  const uint64_t stock = total_of(report["stock"], "wrong");
  const uint64_t ours = total_of(report["pindown"], "wrong");
  const std::string sent = text_of(
      "Your MPI sent ", stock == 0 ? "no wrong message" : counted(stock, "wrong message", "wrong messages"),
      " of ", total_of(report["stock"], "messages"), " without pindown");
  if (report["worse"] == true)
    return {kFindings, sent + ". pindown was WORSE than stock: see below, and please send this report."};
  if (ours != 0)
    return {kFindings, text_of(sent, ", and STILL ", ours, " with it. The lines \"in force\" may say why.")};
  if (stock == 0 && report["in_force"] == false) {
    return {kNotKnown,
            "This run proves nothing: its messages went through no cache that pindown serves. Place the "
            "ranks on two "
            "nodes that share this folder, so that they use RDMA."};
  }
  return {kFine, sent + ", and none with it. pindown was never worse than stock."};
}

Json settings_in_force() {
  Json settings = Json::object();
  for (const char* prefix : {"PINDOWN_", "UCX_", "FI_", "OMPI_MCA_", "MPIR_CVAR_", "I_MPI_", "LD_PRELOAD"}) {
    for (const auto& [name, value] : variables_beginning(prefix)) settings[name] = value;
  }
  return settings;
}

void print_comparison(const Json& report) {
  std::cout << report["finding"].get<std::string>() << "\n\n";
  Table about{{"pindown", pindown_version()},
              {"kernel", report["kernel"]},
              {"MPI", report["stock"]["mpi"]},
              {"launcher", boost::join(report["launcher"].get<std::vector<std::string>>(), " ")}};
  for (const Json& way : report["ways"]) about.push_back({"in force", way});
  if (report["ways"].empty())
    about.push_back({"in force", "nothing: the job used no RDMA, or left no statistics"});
  for (const auto& [name, value] : report["settings"].items())
    about.push_back({"setting", name + "=" + value.get<std::string>()});
  print_table(about);

  Table rows{{}, {"", "wrong messages", "", "registrations", "", "microseconds"}, {"buffer"}};
  for (int pair = 0; pair < 3; ++pair) rows.back().insert(rows.back().end(), {"stock", "pindown"});
  for (const auto& [kind, verdict] : report["verdicts"].items()) {
    const Json& stock = report["stock"]["kinds"][kind];
    const Json ours = report["pindown"]["kinds"].value(kind, Json::object());
    rows.push_back({kind});
    for (const char* column : {"wrong", "registrations", "microseconds"}) {
      for (const Json* side : {&stock, &ours}) {
        const std::string total =
            column == std::string_view("wrong") ? text_of(" of ", stock["messages"]) : "";
        rows.back().push_back(side->empty() ? "-" : side->at(column).dump() + total);
      }
    }
    rows.back().push_back(verdict);
  }
  print_table(rows);
  if (!report["verdicts"].contains("spawned"))
    std::cout << "\nSpawned ranks were not checked. That needs a launcher that can spawn, and a free slot.\n";
  for (const char* side : {"stock", "pindown"}) {
    if (const std::string output = report[side]["output"]; !output.empty())
      std::cout << "\nThe " << side << " job also printed:\n" << printable(output, "\n\t") << '\n';
  }
}

}  // namespace

int check_mpi(const Arguments& arguments) {
  if (arguments.command.empty())
    throw std::runtime_error("--mpi needs a launcher: pindown check --mpi -- mpirun -n 2");
  resolved_settings();
  const Workspace folder;
  const Finished built =
      run_and_capture({arguments.mpicc, "-O1", "-rdynamic", plugin_folder() / "mpi_check.c", "-o",
                       folder / "mpi_check", "-ldl"},
                      Arguments().timeout);
  if (!built.succeeded)
    detail::fail(EINVAL, arguments.mpicc, " cannot build the program (see --mpicc):\n",
                 last_part_of(built.output));
  const auto run_under = [&](std::vector<std::string> command, const char* option) {
    command.insert(command.begin(), arguments.command.begin(), arguments.command.end());
    command.push_back(folder / "mpi_check");
    if (option != nullptr) command.emplace_back(option);
    return run_job(command, arguments.timeout);
  };

  // The variable keeps the first job stock even where a site has put pindown in front of every job.
  const std::vector<std::string> as_stock{"env", "PINDOWN_DISABLE=yes", "PINDOWN_STATS="};
  const std::vector<std::string> as_ours{"env",     "PINDOWN_DISABLE=no",         own_path(), "run",
                                         "--stats", as_pattern(folder / "stats"), "--"};
  const char* const gpu = arguments.gpu ? "--gpu" : nullptr;
  Json stock = run_under(as_stock, gpu);
  if (stock["kinds"].empty())
    detail::fail(EINVAL, "the job fails even without pindown:\n", stock["output"].get<std::string>());
  Json ours = run_under(as_ours, gpu);
  // In runs of their own, since many launchers cannot spawn.
  Json spawned = arguments.no_spawn ? Json::object() : run_under(as_stock, "--spawn")["kinds"];
  if (spawned.contains("spawned")) {
    stock["kinds"].update(spawned);
    const Json our_spawn = run_under(as_ours, "--spawn");
    ours["kinds"].update(our_spawn["kinds"]);
    if (our_spawn["kinds"].empty())
      ours["output"] = ours["output"].get<std::string>() + our_spawn["output"].get<std::string>();
  }

  const InForce in_force = in_force_by(folder / "stats");
  utsname system{};
  uname(&system);
  Json report = new_report("check-mpi");
  report.update({{"release", pindown_version()},
                 {"kernel", text_of(system.release, ' ', system.machine)},
                 {"launcher", arguments.command},
                 {"settings", settings_in_force()},
                 {"ways", in_force.ways},
                 {"in_force", in_force.has_served},
                 {"stock", stock},
                 {"pindown", ours}});
  bool worse = stock["succeeded"] == true && ours["succeeded"] == false;
  for (const auto& [kind, result] : stock["kinds"].items()) {
    const Json our_result = ours["kinds"].value(kind, Json());
    if (const char* why = why_worse(result, our_result, in_force.has_served)) {
      worse = true;
      report["verdicts"][kind] = text_of("worse: ", why);
    } else {
      report["verdicts"][kind] = result["wrong"] == 0       ? "same"
                                 : our_result["wrong"] == 0 ? "better"
                                                            : "still wrong";
    }
  }
  report["worse"] = worse;
  const auto [status, finding] = finding_in(report);
  report["finding"] = finding;
  arguments.json ? print_json(report) : print_comparison(report);
  return status;
}

}  // namespace pindown::tool
