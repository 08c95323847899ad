// One process's statistics, as read from its file or its socket.
#pragma once

#include <pindown/pindown.h>

#include <filesystem>
#include <map>
#include <optional>

#include "tool/output.hpp"

namespace pindown::tool {

struct ProcessStats : pindown_stats {
  // Reads a descriptor to its end. Throws, saying what is wrong with the text.
  static ProcessStats read(int fd);
  // Each file that cannot be read is named, and added to `skipped`.
  static std::vector<ProcessStats> read_folder(const std::filesystem::path& folder, Json& skipped);

  struct Stack {
    std::string name;
    std::string way;
    std::string why;
    [[nodiscard]] std::string text() const;
    auto operator<=>(const Stack&) const = default;
  };

  [[nodiscard]] std::string label() const;
  [[nodiscard]] double calls() const { return static_cast<double>(hits) + static_cast<double>(misses); }
  [[nodiscard]] std::string hit_rate() const { return percent_text(static_cast<double>(hits), calls()); }
  [[nodiscard]] Json counters() const;
  [[nodiscard]] Json summary() const;

  std::string host;
  std::string program;
  std::string monitor_name;
  std::string doubt;  // empty if it had none
  std::vector<Stack> stacks;
  std::map<std::string, uint64_t> uncached_by_reason;
  std::optional<uint64_t> rank;
  uint64_t ranks = 0;  // of its job, or 0 if that is unknown
  uint64_t pid = 0;
};

}  // namespace pindown::tool
