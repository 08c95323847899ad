#include "tool/node_processes.hpp"

#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <filesystem>
#include <fstream>

#include "base/descriptor.hpp"
#include "plugin/fork_safety.h"
#include "plugin/job/report.hpp"
#include "plugin/record/identity.h"

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;

// Empty if it cannot be read, as when its process has just ended.
std::string contents_of(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

// The words of one line of /proc/PID/status.
std::vector<std::string> words_after(const std::string& status, const std::string& name) {
  const size_t start = status.find('\n' + name + ':');
  if (start == std::string::npos) return {};
  std::istringstream line(
      status.substr(start + name.size() + 2, status.find('\n', start + 1) - start - name.size() - 2));
  return {std::istream_iterator<std::string>(line), {}};
}

// A read can cross with the process's next write, and a child can have its parent's memfd.
std::optional<ProcessStats> live_stats(const fs::path& process, const std::string& own_pid) {
  const std::string wanted = detail::text_of("/memfd:", job::kLiveName, " (deleted)");
  std::error_code error;
  for (fs::directory_iterator entry(process / "fd", error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (std::error_code ignored; fs::read_symlink(entry->path(), ignored) != wanted) continue;
    const detail::Descriptor file(open(entry->path().c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY));
    for (int tries = 0; tries < 3; ++tries) {
      try {
        if (ProcessStats stats = ProcessStats::read(file.get()); std::to_string(stats.pid) == own_pid)
          return stats;
      } catch (const std::runtime_error&) {
      }
    }
  }
  return std::nullopt;
}

// A launcher's variables alone would take in every script and helper that a rank starts.
bool has_a_stack(const fs::path& process) {
  const std::string mappings = contents_of(process / "maps");
  return std::ranges::any_of(std::array{"/libmpi", "/libucp", "/libfabric"},
                             [&](const char* name) { return mappings.find(name) != std::string::npos; });
}

// A scheduler may freeze a job's cgroup, which its state does not show.
bool is_stopped(const fs::path& process, const std::string& status) {
  const std::vector<std::string> state = words_after(status, "State");
  const std::string waits_in = contents_of(process / "wchan");
  return (!state.empty() && (state[0] == "T" || state[0] == "t")) || waits_in == "do_freezer_trap" ||
         waits_in == "__refrigerator";
}

std::optional<NodeProcess> examine(const fs::path& process) {
  const std::string status = contents_of(process / "status");
  const std::vector<std::string> users = words_after(status, "Uid");
  if (users.empty() || (geteuid() != 0 && users[0] != std::to_string(geteuid()))) return std::nullopt;
  NodeProcess found;
  found.pid = std::stoull(process.filename());
  if (const auto pinned = words_after(status, "VmPin"); !pinned.empty())
    found.pinned_bytes = std::stoull(pinned[0]) << 10;
  const std::vector<std::string> own_pids = words_after(status, "NSpid");
  found.stats = live_stats(process, own_pids.empty() ? process.filename().string() : own_pids.back());

  std::vector<std::string> variables;
  const std::string text = contents_of(process / "environ");
  boost::split(variables, text, [](char letter) { return letter == '\0'; });
  std::vector<char*> environment;
  bool has_opted_out = false;
  for (std::string& variable : variables) {
    environment.push_back(variable.data());
    if (variable.starts_with("PINDOWN_DISABLE=")) has_opted_out = is_yes(&variable[variable.find('=') + 1]);
  }
  environment.push_back(nullptr);
  const identity who = identity_in(environment.data());
  if (!found.stats && found.pinned_bytes.value_or(0) == 0 && (who.place.rank < 0 || !has_a_stack(process)))
    return std::nullopt;

  found.user = name_of_user(std::stoul(users[0]));
  found.program = boost::trim_right_copy_if(contents_of(process / "comm"), boost::is_any_of("\n"));
  found.job = who.job[0] != '\0' ? who.job : who.launch;
  if (who.place.rank >= 0) found.rank = who.place.rank;
  found.is_stopped = is_stopped(process, status);
  if (found.stats) {
    found.protection = found.stats->protection;
    // The kernel leaves some pins out, such as those of root's io_uring.
    if (found.pinned_bytes == 0U && found.stats->bytes != 0) found.pinned_bytes.reset();
    if (found.stats->rank) found.rank = found.stats->rank;
  } else if (has_opted_out) {
    found.protection = Protection::opted_out;
  } else if (const std::string mappings = contents_of(process / "maps");
             !mappings.empty() && mappings.find("/libpindown") == std::string::npos) {
    found.protection = Protection::none;
  }
  return found;
}

}  // namespace

std::vector<NodeProcess> node_processes() {
  std::vector<NodeProcess> found;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
    if (!std::ranges::all_of(entry.path().filename().string(), boost::is_digit())) continue;
    if (std::optional<NodeProcess> process = examine(entry.path())) found.push_back(std::move(*process));
  }
  std::ranges::sort(found, {},
                    [](const NodeProcess& one) { return std::tie(one.user, one.job, one.rank, one.pid); });
  return found;
}

}  // namespace pindown::tool
