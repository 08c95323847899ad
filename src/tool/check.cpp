// `pindown check`.
#include <dlfcn.h>

#include <iostream>

#include "tool/check/child.hpp"
#include "tool/check/gpu.hpp"
#include "tool/check/page_changes.hpp"
#include "tool/commands.hpp"
#include "tool/output.hpp"
#include "tool/system.hpp"

namespace pindown::tool {
namespace {

using check::Outcome;
using Verdict = Outcome::Verdict;

struct Column {
  std::string name;
  check::MakeSubject make;
  std::optional<pindown_monitor_kind> monitor;  // none for a cache that is not ours
};

// Loaded only in each trial's own process, since UCX patches libc as it loads.
std::unique_ptr<check::Subject> ucx_subject(const pindown_backend& backend) {
  void* library = dlopen((plugin_folder() / "libpindown-check-ucx.so").c_str(), RTLD_NOW);
  if (library == nullptr) throw check::Unsupported(dlerror());
  const auto make = reinterpret_cast<check::Subject* (*)(const pindown_backend&)>(
      dlsym(library, "pindown_make_ucx_subject"));
  return std::unique_ptr<check::Subject>(make(backend));
}

std::vector<Column> columns_for(const Arguments& arguments, Json& left_out) {
  std::vector<std::string> names = arguments.monitors;
  if (names.empty()) names = {"module", "hybrid", "strict", "uffd", "hooks"};
  std::vector<Column> columns;
  for (const std::string& name : names) {
    pindown_options options = Options{PINDOWN_MONITOR_AUTO}.plain();
    internal::check(pindown_options_set(&options, "PINDOWN_MONITOR", name.c_str()));
    const auto kind = static_cast<pindown_monitor_kind>(options.monitor);
    const std::string why = why_monitor_fails(kind);
    if (why.empty()) {
      columns.push_back({pindown_monitor_name(kind), check::pindown_subject(kind), kind});
    } else if (arguments.monitors.empty()) {
      left_out[name] = why;
    } else {
      throw std::runtime_error(why);
    }
  }
  if (!arguments.monitors.empty()) return columns;
  const Outcome trial = check::Trial::run([](check::Trial&) {}, ucx_subject);
  if (trial.verdict == Verdict::fresh) {
    columns.push_back({"ucx", ucx_subject, std::nullopt});
  } else {
    left_out["ucx"] = trial.detail;
  }
  return columns;
}

const char* word_for(const Outcome& outcome) {
  if (outcome.verdict == Verdict::fresh) return outcome.hit_before ? "fresh" : "uncached";
  return outcome.verdict == Verdict::stale ? "stale" : outcome.verdict == Verdict::failed ? "failed" : "n/a";
}

// Returns how many faults it found.
size_t check_gpu(Json& report, Json& left_out, Table& rows) try {
  size_t faults = 0;
  const std::string answers = check::ask_child([] {
    Json all = Json::array();
    for (const auto& [question, text, is_a_fault] : check::examine_gpu())
      all.push_back({question, text, is_a_fault});
    return all.dump(-1, ' ', false, Json::error_handler_t::replace);
  });
  for (const auto& [question, text, is_a_fault] :
       Json::parse(answers).get<std::vector<std::tuple<std::string, std::string, bool>>>()) {
    report["gpu"][question] = text;
    rows.push_back({question, text});
    faults += is_a_fault ? 1 : 0;
  }
  if (rows.empty()) left_out["gpu"] = "there is no CUDA driver with a device";
  return faults;
} catch (const std::runtime_error& error) {
  report["gpu"]["check"] = error.what();
  rows.push_back({"GPU", std::string("FAILED: ") + error.what()});
  return 1;
}

}  // namespace

int check_freshness(const Arguments& arguments) {
  if (arguments.mpi) return check_mpi(arguments);
  if (!arguments.command.empty()) throw std::runtime_error("a launcher needs --mpi before it");
  if (arguments.quick) return check_quickly(arguments);
  const std::string in_force = why_monitor_fails(resolved_settings().monitor).empty() ? monitor_in_use() : "";
  Json report = new_report("check");
  report["in_force"] = only_if(!in_force.empty(), in_force);
  report["pins"] = check::ask_child([] { return loopback::open()->name(); });
  Json left_out = Json::object();
  const std::vector<Column> columns =
      arguments.gpu ? std::vector<Column>() : columns_for(arguments, left_out);
  Table rows{{"change"}};
  Table notes;
  for (const Column& column : columns)
    rows[0].push_back(column.name == in_force ? "[" + column.name + "]" : column.name);
  size_t faults = 0;
  for (const check::PageChange& change : check::page_changes()) {
    if (columns.empty()) break;
    rows.push_back({change.name});
    for (const Column& column : columns) {
      const Outcome outcome = check::Trial::run(change.make, column.make);
      const bool stale = outcome.verdict == Verdict::stale;
      const bool known = stale && column.monitor && change.may_go_unseen_by(*column.monitor);
      if (column.monitor && !known && (stale || outcome.verdict == Verdict::failed)) ++faults;
      if (outcome.verdict == Verdict::failed)
        notes.push_back({column.name + ", " + change.name + ":", outcome.detail});
      rows.back().push_back(known ? "stale*" : word_for(outcome));
      report["changes"][change.name][column.name] = {
          {"result", word_for(outcome)}, {"blind_spot", known}, {"detail", outcome.detail}};
    }
  }
  Table gpu;
  if (arguments.monitors.empty()) faults += check_gpu(report, left_out, gpu);
  if (arguments.gpu && gpu.empty()) throw std::runtime_error(left_out["gpu"]);
  report["left_out"] = left_out;
  report["faults"] = faults;
  if (arguments.json) {
    print_json(report);
  } else {
    std::cout << "Real pins through " << printable(report["pins"].get<std::string>()) << ".\n\n";
    if (!columns.empty()) {
      std::cout << "Each row changes registered memory in one way, and says what the next transfer carries.\n"
                   "Each column is one of pindown's monitors, or `ucx` for UCX's own cache without pindown.\n"
                << (in_force.empty() ? "With your settings, no monitor starts"
                                     : "Jobs here get [" + in_force + "]")
                << ".\n\n";
      print_table(rows);
      std::cout
          << "\nfresh: the right bytes.  uncached: right too, because such memory is not kept.  stale: old "
             "bytes.\n"
             "stale*: old bytes, in a documented blind spot of that monitor.  n/a: not on this system.\n";
    }
    print_table(gpu);
    for (const auto& [name, why] : left_out.items()) notes.push_back({name + " was left out:", why});
    print_table(notes);
    std::cout << (faults == 0 ? "pindown has no fault here.\n"
                              : "pindown has FAULTS here. Please report them.\n");
  }
  return faults == 0 ? kFine : kFindings;
}

}  // namespace pindown::tool
