#include "tool/process_stats.hpp"

#include <fcntl.h>

#include <boost/algorithm/string/predicate.hpp>
#include <set>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "plugin/job/report.hpp"

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;

Json read_json(int fd) {
  constexpr size_t kLongest = 16 << 10;
  std::string text(kLongest + 1, 0);
  size_t used = 0;
  for (ssize_t got = 1; got != 0 && used < text.size(); used += got) {
    got = read(fd, &text[used], text.size() - used);
    if (got < 0) detail::fail_errno(errno, "it cannot be read");
  }
  if (used > kLongest) throw std::runtime_error("it is longer than 16 KiB, so it is not pindown's");
  text.resize(used);
  Json json = Json::parse(text, nullptr, false);
  if (json.is_discarded()) throw std::runtime_error("it is cut short, or is not JSON");
  return json;
}

}  // namespace

ProcessStats ProcessStats::read(int fd) {
  Json json = read_json(fd);
  if (!json.is_object() || json["format"] != job::kReportFormat)
    throw std::runtime_error("it is not pindown's statistics");
  const auto number = [&](const char* name) {
    if (!json[name].is_number_unsigned())
      detail::fail(EINVAL, "its \"", name, "\" is missing or not a count");
    return json[name].get<uint64_t>();
  };
  const auto text = [&](const char* name) {
    return json[name].is_string() ? json[name].get<std::string>() : "";
  };
  if (number("version") > job::kReportVersion)
    throw std::runtime_error("it is from a later release of pindown");
  ProcessStats stats{};
  for (const job::Counter& counter : job::kCounters) {
    if (!counter.may_be_missing || json.contains(counter.name)) stats.*counter.field = number(counter.name);
  }
  stats.max_bytes = number("max_bytes");
  stats.max_regions = number("max_regions");
  stats.pid = number("pid");
  if (!json["rank"].is_null()) stats.rank = number("rank");
  stats.host = text("host");
  stats.program = text("program");
  stats.monitor_name = text("monitor");
  stats.doubt = text("doubt");
  if (!json["ranks"].is_null()) stats.ranks = number("ranks");
  // Version 1 has only the latest reason.
  if (number("version") == 1 && stats.uncached != 0)
    stats.uncached_by_reason[text("uncached_reason")] = stats.uncached;
  try {
    for (const Json& stack : json["stacks"])
      stats.stacks.push_back({stack.at("name"), stack.at("way"), stack.at("why")});
    for (const Json& row : json["uncached_by_reason"])
      stats.uncached_by_reason[row.at("reason")] = row.at("count").get_ref<const Json::number_unsigned_t&>();
  } catch (const Json::exception&) {
    throw std::runtime_error("its stacks or its reasons are not in pindown's form");
  }
  return stats;
}

std::vector<ProcessStats> ProcessStats::read_folder(const fs::path& folder, Json& skipped) {
  std::error_code error;
  const std::set<fs::path> files(fs::directory_iterator(folder, error), fs::directory_iterator());
  if (error) detail::fail_errno(error.value(), "cannot read ", folder);
  std::vector<ProcessStats> job;
  for (const fs::path& path : files) {
    try {
      if (!boost::iequals(path.extension().string(), ".json"))
        throw std::runtime_error("its name does not end in .json");
      const detail::Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK));
      if (!file) detail::fail_errno(errno, "it cannot be opened");
      job.push_back(read(file.get()));
    } catch (const std::runtime_error& why) {
      skipped.push_back({{"file", path.filename()}, {"reason", why.what()}});
      complain("skipping ", printable(path.filename()), ": ", why.what());
    }
  }
  return job;
}

std::string ProcessStats::Stack::text() const {
  return name + ": " + way + (why.empty() ? "" : " (" + why + ")");
}

std::string ProcessStats::label() const {
  return (rank ? "rank " + std::to_string(*rank) : "process " + std::to_string(pid)) + " on " + host;
}

Json ProcessStats::counters() const {
  Json json;
  for (const job::Counter& counter : job::kCounters) json[counter.name] = this->*counter.field;
  return json;
}

Json ProcessStats::summary() const {
  Json json{{"rank", rank ? Json(*rank) : Json()},
            {"host", host},
            {"pid", pid},
            {"program", program},
            {"monitor", monitor_name}};
  for (const Stack& stack : stacks) json["stacks"].push_back(stack.text());
  json.update(counters());
  return json;
}

}  // namespace pindown::tool
