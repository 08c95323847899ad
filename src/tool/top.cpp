// `pindown top`.
#include <poll.h>
#include <pwd.h>

#include <fstream>
#include <iostream>
#include <map>
#include <set>
#include <thread>

#include "base/descriptor.hpp"
#include "plugin/job/report.hpp"
#include "tool/commands.hpp"
#include "tool/process_stats.hpp"

namespace pindown::tool {
namespace {

struct Running : ProcessStats {
  std::string user;
};
// By user, rank and pid.
using Processes = std::map<std::tuple<uid_t, std::optional<uint64_t>, uint64_t>, Running>;

std::string name_of(uid_t user) {
  const passwd* entry = getpwuid(user);
  return entry != nullptr ? entry->pw_name : std::to_string(user);
}

// A process answers all at once and hangs up, so one that does neither cannot hold us for long.
bool has_answered(int link) {
  constexpr int kPatience = 500;  // milliseconds
  pollfd hung_up{link, POLLRDHUP, 0};
  return poll(&hung_up, 1, kPatience) == 1;
}

Processes ask_running_processes() {
  const std::string wanted = geteuid() == 0 ? std::string(job::kSocketPrefix) : job::socket_prefix(geteuid());
  std::set<std::string> names;
  std::ifstream sockets("/proc/net/unix");
  for (std::string word; sockets >> word;) {
    if (word.starts_with("@" + wanted)) names.insert(word.substr(1));
  }
  Processes found;
  for (const std::string& name : names) {
    const detail::Descriptor link(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
    const job::SocketAddress address(name);
    if (connect(link.get(), address.get(), address.size) != 0) continue;
    const std::optional<uid_t> owner = job::user_at_other_end(link.get());
    if (!owner || !name.starts_with(job::socket_prefix(*owner)) || !has_answered(link.get())) continue;
    try {
      const Running one{ProcessStats::read(link.get()), name_of(*owner)};
      found.emplace(std::tuple(*owner, one.rank, one.pid), one);
    } catch (const std::runtime_error&) {
      // It has just ended.
    }
  }
  return found;
}

void print(const Processes& now, const Processes& before) {
  Table rows{{"USER", "RANK", "PID", "PROGRAM", "MONITOR", "HIT RATE", "LATELY", "HITS", "PINNED", "REGIONS",
              "INVALIDATIONS", "EVICTIONS"}};
  for (const auto& [key, one] : now) {
    const ProcessStats& earlier = before.contains(key) ? before.at(key) : one;
    rows.push_back({one.user, one.rank ? std::to_string(*one.rank) : "-", std::to_string(one.pid),
                    one.program, one.monitor_name, one.hit_rate(),
                    percent_text(static_cast<double>(one.hits - earlier.hits), one.calls() - earlier.calls()),
                    std::to_string(one.hits), bytes_text(static_cast<double>(one.bytes)),
                    std::to_string(one.regions), std::to_string(one.invalidations),
                    std::to_string(one.evictions)});
  }
  const bool everyones = geteuid() == 0;
  if (!everyones) {
    for (auto& row : rows) row.erase(row.begin());
  }
  const std::string nobody = everyones ? "No process" : "None of your processes";
  print_table(now.empty() ? Table{{nobody + " on this node has a cache under `pindown run`."}} : rows);
  std::cout << std::flush;
}

}  // namespace

int top(const Arguments& arguments) {
  const bool on_terminal = isatty(STDOUT_FILENO) != 0;
  const unsigned count = arguments.count == 0 && !on_terminal ? 1 : arguments.count;
  Processes before;
  for (unsigned shown = 1;; ++shown) {
    const Processes now = ask_running_processes();
    if (arguments.json) {
      Json report = new_report("top");
      report["processes"] = Json::array();
      for (const auto& [key, one] : now) {
        report["processes"].push_back(one.summary());
        report["processes"].back()["user"] = one.user;
      }
      print_json(report, -1);
    } else {
      if (on_terminal && count != 1) std::cout << "\033[H\033[J";
      print(now, before);
    }
    if (shown == count) return kFine;
    before = now;
    std::this_thread::sleep_for(std::chrono::duration<double>(arguments.seconds));
  }
}

}  // namespace pindown::tool
