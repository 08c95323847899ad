#include "tool/job_text.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <iomanip>
#include <iostream>

#include "tool/findings.hpp"

namespace pindown::tool {
namespace {

using detail::text_of;

std::string size_text(uint64_t bytes) { return bytes_text(static_cast<double>(bytes)); }
std::string seconds_text(double seconds) {
  return fixed(seconds, seconds < 1 ? 3 : seconds < 100 ? 1 : 0) + " s";
}
std::string or_unknown(const std::string& text) { return text.empty() ? "unknown" : text; }

std::string time_text(double seconds) {
  const auto whole = static_cast<time_t>(seconds);
  tm parts{};
  return text_of(std::put_time(localtime_r(&whole, &parts), "%F %T"));
}

std::string hosts_text(const std::set<std::string>& hosts, size_t most = 16) {
  return list_text({hosts.begin(), hosts.end()}, most);
}

std::string users_text(const Json& stack) {
  const std::string who =
      stack["ranks"].empty()
          ? counted(stack["processes"], "process", "processes") + " with no rank"
          : (stack["ranks"].size() == 1 ? "rank " : "ranks ") + runs_text(runs_of(stack["ranks"]));
  return who + " on " + hosts_text(stack["hosts"]);
}

void add_facts(const Job& job, Table& rows) {
  const ProcessStats& leader = job.leader();
  rows.push_back({"job", job.name + (leader.user.empty() ? "" : ", of " + leader.user)});
  rows.push_back({"program", leader.program});
  rows.push_back({"processes", text_of(job.processes.size(), ", on ", hosts_text(job.hosts()))});
  rows.push_back(leader.start
                     ? Table::value_type{"started", time_text(job.start()) +
                                                        (job.has_finished() ? ", and ran for "
                                                                            : ", and ran for at least ") +
                                                        seconds_text(job.end() - job.start())}
                     : Table::value_type{"written", time_text(job.end())});
  if (const auto unfinished = std::ranges::count(job.processes, false, &ProcessStats::finished))
    rows.push_back(
        {"",
         text_of(unfinished,
                 " of the processes were killed, or still run. Their figures are from their last update.")});
  if (!leader.release.empty()) rows.push_back({"pindown", leader.release});
  const auto [least, most] =
      std::ranges::minmax(job.processes, {}, [](const ProcessStats* one) { return one->max_bytes; });
  if (most->max_bytes != 0) {
    const bool varies = least->max_bytes != 0 && size_text(least->max_bytes) != size_text(most->max_bytes);
    rows.push_back({"budget", (varies ? size_text(least->max_bytes) + " to " : "") +
                                  size_text(most->max_bytes) + " of pinned memory for each process"});
  }
}

struct ProtectionNote {
  bool is_a_gap;
  std::string text;
};

std::vector<ProtectionNote> protection_notes(const Job& job) {
  std::vector<ProtectionNote> notes;
  for (const Json& stack : stacks_of(job.processes)) {
    const bool is_a_gap = stack["protected"] == false;
    notes.push_back({is_a_gap, (is_a_gap ? "UNPROTECTED: " : "") +
                                   ProcessStats::Stack{stack["name"], stack["way"], stack["why"]}.text() +
                                   ", in " + users_text(stack)});
  }
  for (const Json& doubt : doubts_of(job.processes)) {
    const bool is_a_gap = doubt["partly_protected"] == true;
    notes.push_back({is_a_gap, text_of(is_a_gap ? "PARTLY PROTECTED: the" : "The", " hooks cannot see ",
                                       doubt["cause"].get<std::string>(), ", in ",
                                       counted(doubt["processes"], "process", "processes"), " on ",
                                       hosts_text(doubt["hosts"]))});
  }
  return notes;
}

void add_protection(const Job& job, const Runs& missing, Table& rows) {
  constexpr std::array kMeanings{"NONE: a stack's own cache ran unchecked", "NONE: the job opted out",
                                 "PARTIAL: the monitor could miss some changes", "full",
                                 "not needed, as far as pindown saw: it found no cache to protect"};
  rows.push_back({"protection", text_of(kMeanings.at(static_cast<size_t>(job.protection())),
                                        !missing.empty() && !is_unprotected(job.protection())
                                            ? ", in the ranks that left a file"
                                            : "")});
  for (const ProtectionNote& note : protection_notes(job)) rows.push_back({"", note.text});
  if (!missing.empty()) rows.push_back({"", "MISSING: ranks " + runs_text(missing) + " left no file"});
}

void add_savings(const Job& job, const Figures& sum, Table& rows) {
  if (!sum.stale_requests)
    return rows.push_back({"saved", job.leader().start
                                        ? "unknown: only pindown's hooks can tell, and the monitor was `" +
                                              job.leader().monitor_name + '`'
                                        : "unknown: the files are from before release 0.3"});
  const std::string changes =
      counted(sum_of(sum.unseen_by_source), "change", "changes") + " to cached memory";
  rows.push_back(
      {"saved", sum.stale_requests == 0U
                    ? text_of("0 requests", job.has_finished() ? "" : " until the files were last written") +
                          ". A stock stack would have missed " + changes + "."
                    : "YES: a stock stack would have missed " + changes +
                          ", and given old pages to at least " +
                          counted(*sum.stale_requests, "later request", "later requests") + "."});
  for (const auto& [source, count] : sum.unseen_by_source)
    rows.push_back({"", counted(count, "change", "changes") + " by " + source});
}

void add_costs(const Figures& sum, Table& rows) {
  const Share& time = sum.seconds_registering;
  rows.push_back({"registering", time.is_known()
                                     ? seconds_text(time.part) + " over all processes, which is " +
                                           time.text() + " of their time"
                                 : sum.sees_a_cache && sum.misses == 0 ? "none"
                                                                       : "not measured"});
  if (!sum.sees_a_cache) return;
  rows.push_back(
      {"registered",
       size_text(sum.bytes_registered) + " in all" +
           (sum.peak_bytes != 0 ? ", and at most " + size_text(sum.peak_bytes) + " at once" : "")});
  rows.push_back(
      {"hits",
       text_of(sum.hits, ", which is ", sum.hit_rate(), " of the requests",
               sum.bytes_hit.is_known() ? " and about " + sum.bytes_hit.text() + " of their bytes" : "")});
  rows.push_back({"misses", text_of(sum.misses)});
  rows.push_back(
      {"invalidations", text_of(sum.invalidations, " (registrations whose memory was freed or changed)")});
  rows.push_back({"evictions", text_of(sum.evictions, " (registrations that were given up for room)")});
  rows.push_back({"not kept", text_of(sum.uncached, " (registrations that could serve only once)")});
  for (const auto& [reason, count] : sum.uncached_by_reason)
    rows.push_back({"", text_of(count, " because ", reason)});
}

// A registration that was spared counts at the job's own mean price.
double seconds_of_spared_registrations(const Figures& sum) {
  return sum.seconds_registering.part / std::max(static_cast<double>(sum.misses), 1.0) *
         static_cast<double>(sum.recycled_registered);
}

// How many times as fast recycling may have made the job. Empty if that is too little to tell.
std::string speed_up_text(const Job& job, const Figures& sum) {
  constexpr double kLeastGain = 0.05;
  double run = 0;
  for (const ProcessStats* one : job.processes) run += one->end - one->start.value_or(one->end);
  const double gain = run > 0 ? (sum.recycled_seconds + seconds_of_spared_registrations(sum)) / run : 0;
  return gain >= kLeastGain ? fixed(1 + gain, 1) : "";
}

void add_recycling(const Job& job, const Figures& sum, Table& rows) {
  const std::string& why_not = job.leader().why_not_recycling;
  if (sum.recycled == 0)
    return rows.push_back({"recycled", why_not.empty() ? "0 freed buffers" : "nothing, because " + why_not});
  rows.push_back({"recycled", counted(sum.recycled, "freed buffer", "freed buffers")});
  if (sum.recycled_bytes != 0)
    rows.push_back({"", text_of("spared the page faults of up to ", size_text(sum.recycled_bytes), ": about ",
                                seconds_text(sum.recycled_seconds), " over all processes")});
  if (const double seconds = seconds_of_spared_registrations(sum); sum.recycled_registered != 0)
    rows.push_back({"", "spared up to " + counted(sum.recycled_registered, "registration", "registrations") +
                            (seconds > 0 ? ": about " + seconds_text(seconds) : "")});
  if (const std::string speed_up = speed_up_text(job, sum); !speed_up.empty())
    rows.push_back(
        {"speed", "about " + speed_up +
                      " times as fast for that, by estimate. To measure it, try PINDOWN_RECYCLE=no."});
}

void print_call_sites(const Json& sites) {
  if (sites.empty()) return;
  std::cout << "\nThe calls that registered most, and why their registrations did not last:\n";
  Table rows{{"  time", "count", "in all", "largest", "ended as", "where"}};
  for (const Json& site : sites) {
    std::vector<std::string> ends;
    for (const auto& [cause, count] : site["ends"].items()) {
      if (count != 0)
        ends.push_back(text_of(
            count, ' ', cause == "changed" ? "freed or changed" : boost::replace_all_copy(cause, "_", " ")));
    }
    const std::string file = site["file"];
    std::string place = file.empty() ? "a thread of the stack's own"
                                     : text_of(file, "+0x", std::hex, site["offset"].get<uint64_t>());
    if (!site["line"].is_null()) place = site["line"];
    if (!site["function"].is_null()) place = text_of(site["function"].get<std::string>(), " at ", place);
    rows.push_back({"  " + seconds_text(site["seconds"]), site["count"].dump(), size_text(site["bytes"]),
                    size_text(site["largest"]), ends.empty() ? "-" : list_text(ends, ends.size()), place});
  }
  print_table(rows);
}

}  // namespace

void print_job(const Job& job, const Runs& missing) {
  const Figures sum = sum_of(job.processes);
  Table rows;
  add_facts(job, rows);
  rows.emplace_back();
  add_protection(job, missing, rows);
  if (sum.sees_a_cache) add_savings(job, sum, rows);
  rows.emplace_back();
  add_costs(sum, rows);
  if (job.protection() != Protection::opted_out) add_recycling(job, sum, rows);
  print_table(rows);
  print_call_sites(call_sites_of(job.processes));

  const Json outliers = outliers_of(job.processes);
  if (!outliers.empty()) std::cout << "\nThese stand out:\n";
  for (const Json& one : outliers) {
    std::cout << "  " << printable(one["process"].get<std::string>()) << ": "
              << one["counter"].get<std::string>() << " " << one["value"] << ", against a median of "
              << one["median"] << '\n';
  }
  const Json advice = advice_for(job.processes);
  const char* without_advice = job.has_finished()
                                   ? "\nThere is nothing to change.\n"
                                   : "\nThe figures are incomplete, as the job has not finished by itself.\n";
  std::cout << (advice.empty() && missing.empty() ? without_advice : "\nWhat to change:\n");
  for (const Json& one : advice)
    std::cout << "  " << printable(one["text"].get<std::string>()) << " (" << one["processes"] << " of "
              << counted(job.processes.size(), "process", "processes") << ")\n";
  if (!missing.empty())
    std::cout << "  The missing ranks may have run without pindown. Check that each node has it, and can "
                 "write to this folder.\n";
}

void print_jobs(const std::vector<Job>& jobs, bool are_all_files) {
  Table rows{{"JOB", "USER", "PROGRAM", "STARTED", "PROCESSES", "PROTECTION", "SAVED", "REGISTERING", "SPEED",
              "HOSTS"}};
  Table causes;
  size_t unprotected = 0;
  for (const Job& job : jobs) {
    const Figures sum = sum_of(job.processes);
    const Runs missing = are_all_files ? job.missing_ranks() : Runs();
    const std::string speed_up = speed_up_text(job, sum);
    rows.push_back({job.name, or_unknown(job.leader().user), job.leader().program, time_text(job.start()),
                    std::to_string(job.processes.size()), name_of(job.protection()),
                    sum.stale_requests ? std::to_string(*sum.stale_requests) : "-",
                    sum.seconds_registering.text(), speed_up.empty() ? "-" : speed_up + "x",
                    hosts_text(job.hosts(), 2)});
    if (!missing.empty())
      causes.push_back({job.name, "MISSING: ranks " + runs_text(missing) + " left no file"});
    if (!is_unprotected(job.protection())) continue;
    ++unprotected;
    for (const ProtectionNote& note : protection_notes(job)) {
      if (note.is_a_gap) causes.push_back({job.name, note.text});
    }
  }
  print_table(rows);
  if (!causes.empty()) std::cout << '\n';
  print_table(causes);
  std::cout << "\nSAVED: requests to which a stock stack would have given old pages.  REGISTERING: its share "
               "of the run.\nSPEED: what recycling gained, by estimate.  -: unknown.\n"
            << counted(jobs.size(), "job", "jobs") << ", of which " << unprotected
            << " ran without full protection. "
            << "For a job's figures and advice, add --job JOB.\n";
}

}  // namespace pindown::tool
