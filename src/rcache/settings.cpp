#include "rcache/settings.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <cmath>
#include <iomanip>

#include "base/error.hpp"
#include "base/sized_struct.hpp"
#include "notify/subscription.hpp"

namespace pindown::detail {
namespace {

constexpr unsigned kFlags =
    PINDOWN_KEEP_SHARED | PINDOWN_MERGE_RIGHTS | PINDOWN_SOFT_BUDGET | PINDOWN_PROGRESS_THREAD;
constexpr std::array<std::string_view, 5> kNames{"PINDOWN_MONITOR", "PINDOWN_MAX_BYTES",
                                                 "PINDOWN_MAX_REGIONS", "PINDOWN_KEEP_SHARED",
                                                 "PINDOWN_MERGE_RIGHTS"};

std::string tidy(std::string_view name, std::string_view text) {
  constexpr size_t kLongest = 100;
  if (text.size() > kLongest) fail(EINVAL, name, " is longer than ", kLongest, " characters");
  const std::locale& plain = std::locale::classic();
  return boost::to_lower_copy(boost::trim_copy(std::string(text), plain), plain);
}

[[noreturn]] void refuse(std::string_view name, std::string_view text, const char* advice) {
  fail(EINVAL, name, " is ", std::quoted(text), "; ", advice);
}

// Other PINDOWN_ variables are left alone, as sites use them for paths. One that begins like a setting, in
// any letter case, counts as one, so that a slip is reported and does not just do nothing.
bool resembles_a_setting(std::string_view name) {
  constexpr size_t kStem = std::string_view("PINDOWN_MAX").size();
  return std::ranges::any_of(kNames, [&](std::string_view known) {
    return boost::istarts_with(name, known.substr(0, kStem), std::locale::classic());
  });
}

// A privileged program does not trust its environment.
pindown_options from_environment() {
  pindown_options set{sizeof(set), PINDOWN_MONITOR_AUTO, 0, PINDOWN_AUTO, PINDOWN_AUTO, 1};
  if (getauxval(AT_SECURE) != 0) return set;
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    const std::string_view entry = *variable;
    const size_t equals = entry.find('=');
    if (resembles_a_setting(entry)) apply_setting(set, entry.substr(0, equals), entry.substr(equals + 1));
  }
  return set;
}

}  // namespace

uint64_t parse_limit(std::string_view name, std::string_view text, Unit unit) {
  const char* advice = unit == Unit::bytes ? "give a size such as 512M or 2GiB, 'auto' or 'unlimited'"
                                           : "give a count such as 5000 or 64k, 'auto' or 'unlimited'";
  const std::string value = tidy(name, text);
  if (value == "auto") return PINDOWN_AUTO;
  if (value == "unlimited") return PINDOWN_UNLIMITED;

  double number = 0;
  const char* end = value.data() + value.size();
  const auto [rest, error] = std::from_chars(value.data(), end, number, std::chars_format::fixed);
  if (error != std::errc() || !std::isfinite(number) || number < 0) refuse(name, text, advice);
  const bool has_point = std::find(value.data(), rest, '.') != rest;

  std::string suffix = boost::trim_left_copy(std::string(rest, end), std::locale::classic());
  const size_t prefix = suffix.empty() ? std::string_view::npos : std::string_view("kmgtp").find(suffix[0]);
  if (prefix != std::string_view::npos) {
    number = std::ldexp(number, 10 * (static_cast<int>(prefix) + 1));
    suffix.erase(0, suffix[1] == 'i' ? 2 : 1);
  } else if (has_point) {
    refuse(name, text, advice);  // 1.000 is one to some and a thousand to others
  }
  const bool says_bytes = unit == Unit::bytes && (suffix == "b" || suffix == "bytes");
  if (!suffix.empty() && !says_bytes) refuse(name, text, advice);
  if (number < 1)
    refuse(name, text, "write 'unlimited' for no limit, or PINDOWN_MONITOR=none to keep nothing");
  if (number >= 0x1p63) refuse(name, text, "that is too large, so write 'unlimited'");
  return static_cast<uint64_t>(number);
}

pindown_monitor_kind parse_monitor(std::string_view name, std::string_view text) {
  const std::string value = tidy(name, text);
  for (unsigned kind = PINDOWN_MONITOR_AUTO; kind <= PINDOWN_MONITOR_NONE; ++kind) {
    if (value == monitor_name(kind)) return static_cast<pindown_monitor_kind>(kind);
  }
  refuse(name, text, "give auto, module, hybrid, strict, uffd, hooks or none");
}

bool parse_switch(std::string_view name, std::string_view text) {
  const std::string value = tidy(name, text);
  if (std::ranges::count(std::array{"1", "y", "yes", "on", "true"}, value) != 0) return true;
  if (std::ranges::count(std::array{"0", "n", "no", "off", "false"}, value) != 0) return false;
  refuse(name, text, "give yes or no");
}

void apply_setting(pindown_options& options, std::string_view name, std::string_view text) {
  if (std::ranges::count(kNames, name) == 0) {
    fail(EINVAL, name, " is not a setting; there are ", kNames[0], ", ", kNames[1], ", ", kNames[2], ", ",
         kNames[3], " and ", kNames[4]);
  }
  if (tidy(name, text).empty()) return;
  const auto set_flag = [&](unsigned flag) {
    options.flags = parse_switch(name, text) ? options.flags | flag : options.flags & ~flag;
  };
  if (name == "PINDOWN_MONITOR") options.monitor = parse_monitor(name, text);
  if (name == "PINDOWN_MAX_BYTES") options.max_bytes = parse_limit(name, text, Unit::bytes);
  if (name == "PINDOWN_MAX_REGIONS") options.max_regions = parse_limit(name, text, Unit::count);
  if (name == "PINDOWN_KEEP_SHARED") set_flag(PINDOWN_KEEP_SHARED);
  if (name == "PINDOWN_MERGE_RIGHTS") set_flag(PINDOWN_MERGE_RIGHTS);
}

pindown_options read_settings(const pindown_options* options) {
  pindown_options set = options != nullptr ? read_sized(options, "pindown_options") : pindown_options{};
  if (set.monitor > PINDOWN_MONITOR_NONE)
    fail(EINVAL, "pindown_options.monitor is ", set.monitor, ", which is unknown");
  if ((set.flags & ~kFlags) != 0) {
    fail(EINVAL, "pindown_options.flags has unknown bits 0x", std::hex, set.flags & ~kFlags);
  }
  const pindown_options environment = from_environment();
  if (set.monitor == 0) set.monitor = environment.monitor;
  if (set.max_bytes == 0) set.max_bytes = environment.max_bytes;
  if (set.max_regions == 0) set.max_regions = environment.max_regions;
  set.flags |= environment.flags;
  set.local_ranks = std::max<uint64_t>(set.local_ranks, 1);
  return set;
}

}  // namespace pindown::detail
