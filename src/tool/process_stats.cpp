#include "tool/process_stats.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "plugin/job/report.hpp"
#include "plugin/record/record_file.h"

namespace pindown::tool {
namespace {

using Parsed = nlohmann::json;  // it finds a field faster than the kind that keeps their order

// An object's fields. One that is missing counts as null.
struct Fields {
  [[nodiscard]] const Parsed& operator[](const char* name) const {
    static const Parsed none;
    const auto found = object.find(name);
    return found != object.end() ? *found : none;
  }
  [[nodiscard]] bool has(const char* name) const { return !(*this)[name].is_null(); }
  [[nodiscard]] uint64_t count(const char* name) const {
    const Parsed& value = (*this)[name];
    if (!value.is_number_unsigned()) detail::fail(EINVAL, "its \"", name, "\" is missing or not a count");
    return value.get<uint64_t>();
  }
  [[nodiscard]] uint64_t count_or_0(const char* name) const { return has(name) ? count(name) : 0; }
  [[nodiscard]] double seconds(const char* name) const {
    constexpr double kMost = 1e11;
    const Parsed& value = (*this)[name];
    if (!value.is_number() || value < 0 || value > kMost)
      detail::fail(EINVAL, "its \"", name, "\" is missing or not a time");
    return value.get<double>();
  }
  [[nodiscard]] std::string text(const char* name) const {
    const Parsed& value = (*this)[name];
    return value.is_string() ? value.get<std::string>() : "";
  }
  [[nodiscard]] std::vector<Fields> rows(const char* name) const {
    std::vector<Fields> rows;
    for (const Parsed& row : (*this)[name]) {
      if (!row.is_object()) detail::fail(EINVAL, "its ", name, " are not in pindown's form");
      rows.push_back({row});
    }
    return rows;
  }

  const Parsed& object;
};

void read_figures(const Fields& fields, uint64_t version, ProcessStats& stats) {
  const bool is_bare = version >= 3 && !fields.has("hits");
  for (const job::Counter& counter : job::kCounters)
    stats.*counter.field =
        is_bare || counter.may_be_missing ? fields.count_or_0(counter.name) : fields.count(counter.name);
  stats.max_bytes = fields.count_or_0("max_bytes");
  stats.max_regions = fields.count_or_0("max_regions");
  stats.sees_a_cache = !stats.monitor_name.empty() || stats.calls() != 0;
  // Version 1 has only the latest reason.
  if (version == 1 && stats.uncached != 0)
    stats.uncached_by_reason[fields.text("uncached_reason")] = stats.uncached;
  for (const Fields& row : fields.rows("uncached_by_reason"))
    stats.uncached_by_reason[row.text("reason")] = row.count("count");
  for (const Fields& row : fields.rows("unseen_by_source"))
    stats.unseen_by_source[row.text("source")] += row.count("count");
  if (fields.has("stale_requests")) stats.stale_requests = fields.count("stale_requests");
  if (fields.has("bytes_hit")) {
    const auto hit = static_cast<double>(fields.count("bytes_hit"));
    stats.bytes_hit = {hit, hit + static_cast<double>(stats.bytes_registered)};
  }
  if (fields.has("register_seconds") && stats.start)
    stats.seconds_registering = {fields.seconds("register_seconds"), stats.end - *stats.start};
  stats.recycled_bytes = fields.count_or_0("recycled_bytes");
  stats.recycled_registered = fields.count_or_0("recycled_registered");
  if (fields.has("recycled_seconds")) stats.recycled_seconds = fields.seconds("recycled_seconds");
  for (const Fields& row : fields.rows("call_sites")) {
    stats.call_sites.push_back({row.text("file"),
                                row.count("modified"),
                                row.count("offset"),
                                row.count("count"),
                                row.count("bytes"),
                                row.count("largest"),
                                row.seconds("seconds"),
                                {}});
    for (const char* cause : {"changed", "evicted", "merged", "not_kept"})
      stats.call_sites.back().ends[cause] = row.count(cause);
  }
}

Protection protection_in(const Fields& fields, uint64_t version, const ProcessStats& stats) {
  if (version < 3) {
    const bool has_stock = std::ranges::count(stats.stacks, "stock", &ProcessStats::Stack::way) != 0;
    return job::protection_of(has_stock, !stats.stacks.empty() || stats.calls() != 0, stats.monitor_name,
                              !stats.doubt.empty());
  }
  const auto* name = std::ranges::find(job::kProtectionNames, fields.text("protection"));
  if (name == job::kProtectionNames.end())
    throw std::runtime_error("its \"protection\" is missing or unknown");
  return static_cast<Protection>(name - job::kProtectionNames.begin());
}

}  // namespace

ProcessStats ProcessStats::read(int descriptor) {
  constexpr off_t kLongest = 64 << 10;
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
    throw std::runtime_error("it is not a regular file");
  if (status.st_size > kLongest) throw std::runtime_error("it is longer than 64 KiB, so it is not pindown's");
  std::string text(status.st_size, 0);
  if (pread(descriptor, text.data(), text.size(), 0) < 0) detail::fail_errno(errno, "it cannot be read");
  const Parsed json = Parsed::parse(text, nullptr, false);
  if (json.is_discarded()) throw std::runtime_error("it is cut short, or is not JSON");
  const Fields fields{json};
  if (fields["format"] != RECORD_FORMAT) throw std::runtime_error("it is not pindown's statistics");
  const uint64_t version = fields.count("version");
  if (version > RECORD_VERSION) throw std::runtime_error("it is from a later release of pindown");

  ProcessStats stats{};
  for (const auto& [name, field] : {std::pair("release", &ProcessStats::release),
                                    {"job", &ProcessStats::job},
                                    {"launch", &ProcessStats::launch},
                                    {"user", &ProcessStats::user},
                                    {"host", &ProcessStats::host},
                                    {"program", &ProcessStats::program},
                                    {"monitor", &ProcessStats::monitor_name},
                                    {"doubt", &ProcessStats::doubt},
                                    {"why_not_recycling", &ProcessStats::why_not_recycling}})
    stats.*field = fields.text(name);
  stats.pid = fields.count("pid");
  if (fields.has("rank")) stats.rank = fields.count("rank");
  stats.ranks = fields.count_or_0("ranks");
  stats.end = version >= 3 ? fields.seconds("end") : static_cast<double>(status.st_mtime);
  if (version >= 3) stats.start = std::min(fields.seconds("start"), stats.end);
  stats.finished = fields["finished"] != false;
  for (const Fields& row : fields.rows("stacks"))
    stats.stacks.push_back({row.text("name"), row.text("way"), row.text("why")});
  read_figures(fields, version, stats);
  stats.protection = protection_in(fields, version, stats);
  if (std::ranges::count(stats.stacks, "stock", &Stack::way) != 0) stats.protection = Protection::none;
  return stats;
}

std::string ProcessStats::Stack::text() const {
  return name + ": " + way + (why.empty() ? "" : " (" + why + ")");
}

std::string ProcessStats::label() const {
  return (rank ? "rank " + std::to_string(*rank) : "process " + std::to_string(pid)) + " on " + host;
}

}  // namespace pindown::tool
