// The call sites in the report of `pindown stat`.
#include <sys/stat.h>
#include <unistd.h>

#include "tool/findings.hpp"
#include "tool/shell.hpp"

namespace pindown::tool {
namespace {

using CallSite = ProcessStats::CallSite;

// A file that has been built again would give wrong lines. Root parses no file of a user's.
bool may_be_asked(const CallSite& site) {
  struct stat status {};
  return site.file.starts_with('/') && ::stat(site.file.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         static_cast<uint64_t>(status.st_mtime) == site.modified && (geteuid() != 0 || status.st_uid == 0);
}

// The function and its line, each of which is null if it is unknown.
std::pair<Json, Json> symbols_of(const CallSite& site) {
  constexpr unsigned kMostSeconds = 30;
  if (!may_be_asked(site)) return {};
  const Finished answer = run_and_capture({"addr2line", "--functions", "--demangle", "--exe=" + site.file,
                                           detail::text_of(std::hex, site.offset)},
                                          kMostSeconds);
  std::string function;
  std::string line;
  std::istringstream lines(answer.succeeded ? answer.output : "");
  for (std::string next; std::getline(lines, next);)
    function = std::exchange(line, next);  // warnings come first
  line = line.substr(0, line.find(" (discriminator"));
  return {only_if(!function.empty() && function != "??", function),
          only_if(!line.empty() && !line.starts_with("??") && !line.ends_with(":?"), line)};
}

}  // namespace

Json call_sites_of(Processes processes) {
  constexpr size_t kMostShown = 10;
  std::map<std::tuple<std::string, uint64_t, uint64_t>, CallSite> sums;
  for (const ProcessStats* one : processes) {
    for (const CallSite& site : one->call_sites) {
      const auto [found, is_new] = sums.try_emplace({site.file, site.modified, site.offset}, site);
      if (is_new) continue;
      CallSite& sum = found->second;
      sum.count = saturating_sum(sum.count, site.count);
      sum.bytes = saturating_sum(sum.bytes, site.bytes);
      sum.largest = std::max(sum.largest, site.largest);
      sum.seconds += site.seconds;
      for (const auto& [cause, count] : site.ends) sum.ends[cause] = saturating_sum(sum.ends[cause], count);
    }
  }
  std::vector<CallSite> sites;
  sites.reserve(sums.size());
  for (const auto& [place, site] : sums) sites.push_back(site);
  std::ranges::stable_sort(sites, std::greater(), &CallSite::seconds);
  Json rows = Json::array();
  for (const CallSite& site : std::span(sites).first(std::min(sites.size(), kMostShown))) {
    const auto [function, line] = symbols_of(site);
    rows.push_back({{"function", function},
                    {"line", line},
                    {"file", site.file},
                    {"offset", site.offset},
                    {"count", site.count},
                    {"bytes", site.bytes},
                    {"largest", site.largest},
                    {"seconds", site.seconds},
                    {"ends", site.ends}});
  }
  return rows;
}

}  // namespace pindown::tool
