// Finds statistics files, and reads them.
#pragma once

#include <filesystem>

#include "tool/process_stats.hpp"

namespace pindown::tool {

struct StatsFiles {
  // Each path is a file, or a folder with all that is beneath it. Throws if one of the paths cannot be read.
  explicit StatsFiles(const std::vector<std::string>& paths);

  struct Skipped {
    std::string file;
    std::string reason;
  };

  std::vector<ProcessStats> processes;
  std::vector<Skipped> skipped;
  size_t forbidden = 0;  // other users' files and folders
  bool has_a_folder = false;
};

// The pattern that stands for this very folder.
std::string as_pattern(const std::string& folder);
// The folders of a pattern up to the first that has %j, %u or %h.
std::string fixed_part_of(const std::string& pattern);

}  // namespace pindown::tool
