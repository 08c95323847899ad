// Jobs, as `pindown stat` prints them for a reader.
#pragma once

#include "tool/job.hpp"

namespace pindown::tool {

// `missing` are the ranks to name as having left no file.
void print_job(const Job& job, const Runs& missing);
// A line for each. Ranks are counted as missing only if these are all the files that there are.
void print_jobs(const std::vector<Job>& jobs, bool are_all_files);

}  // namespace pindown::tool
