// `pindown check --quick`, for a node's health script.
#include <dlfcn.h>

#include <boost/algorithm/string/join.hpp>
#include <iostream>

#include "tool/check/child.hpp"
#include "tool/check/page_changes.hpp"
#include "tool/commands.hpp"
#include "tool/environment.hpp"
#include "tool/output.hpp"
#include "tool/system.hpp"

namespace pindown::tool {
namespace {

// In the order in which a job loads them. A build may have left the later ones out.
std::string why_libraries_fail() {
  return check::ask_child([]() -> std::string {
    launch_variables();
    for (const char* file :
         {"libpindown-preload.so", "libpindown-job.so", "libuct_pindown.so", "libpindown-fabric.so"}) {
      const std::filesystem::path path = plugin_folder() / file;
      const bool is_needed = path.filename() == "libpindown-job.so";
      if ((is_needed || exists(path)) && dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr)
        return dlerror();
    }
    return "";
  });
}

// Returns whether it could pin anything.
bool try_changes(std::vector<std::string>& problems) {
  constexpr std::array<std::string_view, 2> kTried{"munmap", "madv_dontneed_raw"};
  for (const check::PageChange& change : check::page_changes()) {
    if (std::ranges::count(kTried, change.name) == 0) continue;
    const check::Outcome outcome =
        check::Trial::run(change.make, check::pindown_subject(PINDOWN_MONITOR_DEFAULT));
    if (outcome.verdict == check::Outcome::Verdict::unsupported) return false;
    if (outcome.verdict == check::Outcome::Verdict::stale)
      problems.push_back(detail::text_of("a hit was stale after ", change.name));
    if (outcome.verdict == check::Outcome::Verdict::failed)
      problems.push_back(detail::text_of(change.name, " failed: ", outcome.detail));
    if (outcome.verdict == check::Outcome::Verdict::fresh && !outcome.hit_before)
      problems.emplace_back("no registration is kept");
    if (!problems.empty()) break;
  }
  return true;
}

}  // namespace

int check_quickly(const Arguments& arguments) {
  std::vector<std::string> problems;
  std::string why_untested;
  try {
    for (const std::string& problem : {why_not_protected(), why_libraries_fail()}) {
      if (!problem.empty()) problems.push_back(problem);
    }
  } catch (const std::runtime_error& error) {
    problems.emplace_back(error.what());
  }
  try {
    check::ask_child([] { return loopback::open()->name(); });
    if (problems.empty() && !try_changes(problems)) why_untested = "no memory can be pinned here";
  } catch (const std::runtime_error& error) {
    why_untested = error.what();
  }
  if (why_untested.empty() && rdma_devices().empty())
    why_untested = "pindown works, but this node has no RDMA device to protect";

  const Status status = !problems.empty() ? kFindings : !why_untested.empty() ? kNotKnown : kFine;
  const std::string finding = status == kFindings   ? "FAILED: " + boost::join(problems, "; ")
                              : status == kNotKnown ? "UNTESTED: " + why_untested
                                                    : "OK: jobs on this node can be protected";
  Json report = new_report("check-quick");
  report.update({{"finding", finding}, {"problems", problems}, {"status", status}});
  if (arguments.json) {
    print_json(report);
  } else {
    std::cout << printable(finding) << '\n';
  }
  return status;
}

}  // namespace pindown::tool
