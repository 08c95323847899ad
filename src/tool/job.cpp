#include "tool/job.hpp"

#include <unordered_map>

namespace pindown::tool {
namespace {

double start_of(const ProcessStats* process) { return process->start.value_or(process->end); }
auto ids_of(const ProcessStats* process) { return std::tie(process->user, process->job, process->launch); }

// Several runs within one of the scheduler's jobs, or with no id at all, get a number each.
void give_names(std::vector<Job>& jobs) {
  std::unordered_map<std::string, size_t> uses;
  for (Job& job : jobs) {
    const ProcessStats& first = *job.processes.front();
    job.name = !first.job.empty() ? first.job : !first.launch.empty() ? first.launch : "unnamed";
    ++uses[job.name];
  }
  std::unordered_map<std::string, size_t> numbered;
  for (Job& job : jobs) {
    if (uses[job.name] > 1) job.name += "#" + std::to_string(++numbered[job.name]);
  }
}

}  // namespace

Runs runs_of(const std::set<uint64_t>& numbers) {
  Runs runs;
  for (const uint64_t number : numbers) {
    if (runs.empty() || runs.back().second + 1 != number) runs.emplace_back(number, number);
    runs.back().second = number;
  }
  return runs;
}

std::string runs_text(const Runs& runs) {
  std::vector<std::string> texts;
  for (const auto& [first, last] : runs)
    texts.push_back(std::to_string(first) + (last != first ? "-" + std::to_string(last) : ""));
  return list_text(texts, 32);
}

// Some launchers give a run no id, and others reuse theirs. So a rank that starts again begins a new job. A
// spawned group has an id of its own, and so counts as one too.
std::vector<Job> Job::all_among(const std::vector<ProcessStats>& processes) {
  std::vector<const ProcessStats*> sorted;
  sorted.reserve(processes.size());
  for (const ProcessStats& one : processes) sorted.push_back(&one);
  std::ranges::stable_sort(sorted, {}, start_of);
  std::ranges::stable_sort(sorted, {}, ids_of);

  std::vector<Job> jobs;
  std::map<std::pair<bool, std::optional<uint64_t>>, double> ends;  // of each rank and its wrapper
  for (const ProcessStats* one : sorted) {
    const std::pair place(one->is_idle(), one->rank);
    const auto earlier = ends.find(place);
    if (jobs.empty() || ids_of(one) != ids_of(jobs.back().processes.front()) ||
        (earlier != ends.end() && earlier->second < start_of(one))) {
      jobs.emplace_back();
      ends.clear();
    }
    jobs.back().processes.push_back(one);
    ends[place] = std::max(ends[place], one->end);
  }
  std::ranges::stable_sort(jobs, {}, &Job::start);
  give_names(jobs);
  return jobs;
}

const ProcessStats& Job::leader() const {
  const auto found = std::ranges::find(processes, false, &ProcessStats::is_idle);
  return found != processes.end() ? **found : *processes.front();
}

double Job::start() const { return start_of(processes.front()); }

double Job::end() const { return std::ranges::max(processes, {}, &ProcessStats::end)->end; }

double Job::latest_end() const {
  constexpr double kWeek = 7 * 24 * 3600;
  const auto may_have_gone_on = [](const ProcessStats* one) { return !one->finished && !one->sees_a_cache; };
  return end() + (std::ranges::any_of(processes, may_have_gone_on) ? kWeek : 0);
}

bool Job::has_finished() const { return std::ranges::all_of(processes, &ProcessStats::finished); }

Protection Job::protection() const {
  return std::ranges::min(processes, {}, &ProcessStats::protection)->protection;
}

std::set<std::string> Job::hosts() const {
  std::set<std::string> hosts;
  for (const ProcessStats* one : processes) hosts.insert(one->host);
  return hosts;
}

// A wrapper script leaves a file under its rank's number, whatever became of the rank.
Runs Job::missing_ranks() const {
  const uint64_t ranks = std::ranges::max(processes, {}, &ProcessStats::ranks)->ranks;
  const bool any_works = !leader().is_idle();
  std::set<uint64_t> present{ranks};
  for (const ProcessStats* one : processes) {
    const bool is_a_wrapper = any_works && one->is_idle() && one->program.ends_with("sh");
    if (one->rank && one->rank < ranks && !is_a_wrapper) present.insert(*one->rank);
  }
  Runs missing;
  uint64_t next = 0;
  for (const uint64_t rank : present) {
    if (rank != next) missing.emplace_back(next, rank - 1);
    next = rank + 1;
  }
  return missing;
}

Figures sum_of(Processes processes) {
  Figures sum{};
  for (const ProcessStats* one : processes) sum.add(*one);
  return sum;
}

}  // namespace pindown::tool
