// `pindown top`.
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

using Processes = std::map<std::pair<std::optional<uint64_t>, uint64_t>, ProcessStats>;  // by rank and pid

Processes ask_running_processes() {
  std::set<std::string> names;
  std::ifstream sockets("/proc/net/unix");
  for (std::string word; sockets >> word;) {
    if (word.starts_with("@" + job::socket_prefix())) names.insert(word.substr(1));
  }
  Processes found;
  for (const std::string& name : names) {
    const detail::Descriptor link(socket(AF_UNIX, SOCK_STREAM, 0));
    const timeval patience{0, 500'000};
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(link.get(), SOL_SOCKET, option, &patience, sizeof(patience));
    const job::SocketAddress address(name);
    if (connect(link.get(), address.get(), address.size) != 0 || !job::peer_is_same_user(link.get()))
      continue;
    try {
      const ProcessStats one = ProcessStats::read(link.get());
      found.emplace(std::pair(one.rank, one.pid), one);
    } catch (const std::runtime_error&) {
      // It is stopped, or has just ended.
    }
  }
  return found;
}

void print(const Processes& now, const Processes& before) {
  Table rows{{"RANK", "PID", "PROGRAM", "MONITOR", "HIT RATE", "LATELY", "HITS", "PINNED", "REGIONS",
              "INVALIDATIONS", "EVICTIONS"}};
  for (const auto& [key, one] : now) {
    const ProcessStats& earlier = before.contains(key) ? before.at(key) : one;
    rows.push_back({one.rank ? std::to_string(*one.rank) : "-", std::to_string(one.pid), one.program,
                    one.monitor_name, one.hit_rate(),
                    percent_text(static_cast<double>(one.hits - earlier.hits), one.calls() - earlier.calls()),
                    std::to_string(one.hits), bytes_text(static_cast<double>(one.bytes)),
                    std::to_string(one.regions), std::to_string(one.invalidations),
                    std::to_string(one.evictions)});
  }
  print_table(now.empty() ? Table{{"None of your processes on this node has a cache under `pindown run`."}}
                          : rows);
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
      for (const auto& [key, one] : now) report["processes"].push_back(one.summary());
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
