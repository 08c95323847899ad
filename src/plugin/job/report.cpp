// Hands out the process's statistics: to `pindown top` on request, and to a file at the end.
#include "plugin/job/report.hpp"

#include <sys/utsname.h>

#include <atomic>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/exit_watch.hpp"
#include "base/json.hpp"
#include "base/thread.hpp"
#include "plugin/job/place.hpp"
#include "plugin/job/record.hpp"
#include "plugin/switches.hpp"

namespace pindown::job {
namespace {

using detail::Descriptor;

std::atomic<pid_t> joined;
Descriptor& listener = *new Descriptor;  // never destroyed, as its thread runs on during exit

Json report() {
  const Record record = current_record();
  const pindown_stats& stats = record.stats;
  utsname system{};
  uname(&system);
  const Place here = known_place();
  Json json{{"format", kReportFormat},
            {"version", kReportVersion},
            {"host", system.nodename},
            {"rank", here.rank ? Json(*here.rank) : Json()},
            {"ranks", here.ranks ? Json(*here.ranks) : Json()},
            {"local_ranks", here.local_ranks.value_or(1)},
            {"pid", getpid()},
            {"program", program_invocation_short_name},
            {"monitor", stats.monitor != 0 ? Json(pindown_monitor_name(stats.monitor)) : Json()},
            {"doubt", pindown_doubt() != nullptr ? Json(pindown_doubt()) : Json()},
            {"max_bytes", stats.max_bytes},
            {"max_regions", stats.max_regions},
            {"uncached_reason", record.latest_reason.empty() ? Json() : Json(record.latest_reason)},
            {"stacks", Json::array()},
            {"uncached_by_reason", Json::array()}};
  for (const auto& [stack, way] : record.ways)
    json["stacks"].push_back({{"name", stack}, {"way", way.name}, {"why", way.why}});
  for (const auto& [reason, sum] : record.uncached)
    json["uncached_by_reason"].push_back({{"reason", reason}, {"count", sum.count}, {"bytes", sum.bytes}});
  for (const Counter& counter : kCounters) json[counter.name] = stats.*counter.field;
  return json;
}

std::string text_of(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

// The thread sleeps in accept, so it takes no time from a job that nobody watches.
void answer_for_ever() try {
  for (;;) {
    const Descriptor client(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!client && errno != ECONNABORTED) return;
    const std::optional<uid_t> viewer = user_at_other_end(client.get());
    if (!viewer || !may_see(*viewer, geteuid())) continue;
    const std::string text = text_of(report());
    send(client.get(), text.data(), text.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  }
} catch (const std::exception&) {
  // The job goes on unwatched.
}

void listen_for_top() {
  static const int closes_in_child = pthread_atfork(nullptr, nullptr, [] { listener = Descriptor(); });
  Descriptor made(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const SocketAddress address(socket_prefix(geteuid()) + std::to_string(getpid()));
  if (closes_in_child != 0 || bind(made.get(), address.get(), address.size) != 0 ||
      listen(made.get(), 8) != 0)
    return;
  listener = std::move(made);
  // It lasts as long as the process.
  struct Server {
    detail::ExitWatch exit_watch;
    detail::Thread thread{detail::kTopThread, detail::Thread::Stack::usual, answer_for_ever};
  };
  [[maybe_unused]] static const Server* volatile server = nullptr;
  server = new Server;
}

// By a rename, so that a reader never finds half a file.
void write_file(const std::filesystem::path& folder, const Json& json) {
  std::string name = json["host"].get<std::string>() + "-" + json["pid"].dump() + ".json";
  if (!json["rank"].is_null()) name = "rank" + json["rank"].dump() + "-" + name;
  std::ranges::replace(name, '/', '_');
  const std::filesystem::path draft = folder / (name + ".part");
  std::error_code ignored;              // the write says what is wrong
  create_directories(folder, ignored);  // a node may have a folder of its own by that name
  std::ofstream file(draft);
  file << text_of(json);
  file.close();
  if (!file) {
    const int error = errno;
    unlink(draft.c_str());
    detail::fail_errno(error, draft.string());
  }
  rename(draft, folder / name);
}

}  // namespace
}  // namespace pindown::job

using namespace pindown::job;

void pindown_job_join() try {
  if (joined.exchange(getpid()) != getpid()) listen_for_top();
} catch (const std::exception&) {
  // The job goes on unwatched.
}

void pindown_job_note_stock(const char* stack, const char* why) { note_way(stack, "stock", why); }

void pindown_job_write_stats(bool regardless) try {
  const std::string folder = pindown::plugin::trimmed_setting("PINDOWN_STATS");
  if (folder.empty()) return;
  const pindown::Json json = report();
  if (!regardless && joined != getpid() && json["misses"] == 0) return;
  static std::mutex writing;
  const std::lock_guard locked(writing);
  write_file(folder, json);
} catch (const std::exception& error) {
  static std::atomic<bool> said;
  if (!said.exchange(true)) std::fprintf(stderr, "pindown: cannot write the statistics: %s\n", error.what());
}
