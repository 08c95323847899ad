// The processes of one run of a program.
#pragma once

#include <set>
#include <span>

#include "tool/process_stats.hpp"

namespace pindown::tool {

using Processes = std::span<const ProcessStats* const>;

// Numbers from the first of each pair to its second.
using Runs = std::vector<std::pair<uint64_t, uint64_t>>;
Runs runs_of(const std::set<uint64_t>& numbers);
// As "0-3, 7".
std::string runs_text(const Runs& runs);

struct Job {
  // Sorts them into jobs, from the earliest. The jobs point into the vector.
  static std::vector<Job> all_among(const std::vector<ProcessStats>& processes);

  // One that is no wrapper, if there is one.
  [[nodiscard]] const ProcessStats& leader() const;
  [[nodiscard]] double start() const;
  [[nodiscard]] double end() const;
  // A process with no cache does not update its file. If it was killed, it may have run for a week more.
  [[nodiscard]] double latest_end() const;
  [[nodiscard]] bool has_finished() const;
  [[nodiscard]] Protection protection() const;
  [[nodiscard]] std::set<std::string> hosts() const;
  // Those that left no file, by the size of the job that the others report.
  [[nodiscard]] Runs missing_ranks() const;

  std::string name;  // no other has it
  std::vector<const ProcessStats*> processes;
};

Figures sum_of(Processes processes);

}  // namespace pindown::tool
