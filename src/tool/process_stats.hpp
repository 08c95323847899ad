// One process's statistics, as read from its file or its memfd.
#pragma once

#include <vector>

#include "plugin/job/protection.hpp"
#include "tool/figures.hpp"

namespace pindown::tool {

using job::Protection;

struct ProcessStats : Figures {
  // Reads a regular file from its start. Throws, saying what is wrong with the text.
  static ProcessStats read(int descriptor);

  struct Stack {
    std::string name;
    std::string way;
    std::string why;
    [[nodiscard]] std::string text() const;
    auto operator<=>(const Stack&) const = default;
  };
  struct CallSite {
    std::string file;
    uint64_t modified = 0;  // the file's time
    uint64_t offset = 0;
    uint64_t count = 0;
    uint64_t bytes = 0;
    uint64_t largest = 0;
    double seconds = 0;
    std::map<std::string, uint64_t> ends;  // by cause
  };

  [[nodiscard]] std::string label() const;
  // Such as a script that starts the rank.
  [[nodiscard]] bool is_idle() const { return protection == Protection::unused; }

  // A text that is unknown is empty.
  std::string release;
  std::string job;
  std::string launch;
  std::string user;
  std::string host;
  std::string program;
  uint64_t pid = 0;
  std::optional<uint64_t> rank;
  uint64_t ranks = 0;  // of its job, or 0 if that is unknown

  // In seconds since 1970. Before version 3 there is no start, and the end is the file's own time.
  std::optional<double> start;
  double end = 0;
  bool finished = true;

  Protection protection = Protection::unused;
  std::vector<Stack> stacks;
  std::string monitor_name;
  std::string doubt;
  std::string why_not_recycling;
  std::vector<CallSite> call_sites;
};

}  // namespace pindown::tool
