#include "rcache/settings.hpp"

#include <unistd.h>

#include <array>
#include <boost/algorithm/string/case_conv.hpp>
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

// Other PINDOWN_ variables are left alone, as sites use them for paths. One that begins like a setting
// is a slip that would otherwise do nothing.
void refuse_misspelt_names() {
  constexpr size_t kStem = std::string_view("PINDOWN_MAX").size();
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    const std::string_view entry = *variable;
    const std::string_view name = entry.substr(0, entry.find('='));
    const auto resembles = [&](std::string_view known) { return name.starts_with(known.substr(0, kStem)); };
    if (std::ranges::any_of(kNames, resembles) && std::ranges::count(kNames, name) == 0) {
      fail(EINVAL, name, " is not a setting; there are ", kNames[0], ", ", kNames[1], ", ", kNames[2], ", ",
           kNames[3], " and ", kNames[4]);
    }
  }
}

// A blank value counts as unset.
template <typename Parse, typename... Extra>
auto from_environment(const char* name, const char* otherwise, Parse parse, Extra... extra) {
  const char* text = secure_getenv(name);
  return parse(name, text == nullptr || tidy(name, text).empty() ? otherwise : text, extra...);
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

pindown_options read_settings(const pindown_options* options) {
  pindown_options set = options != nullptr ? read_sized(options, "pindown_options") : pindown_options{};
  if (set.monitor > PINDOWN_MONITOR_NONE)
    fail(EINVAL, "pindown_options.monitor is ", set.monitor, ", which is unknown");
  if ((set.flags & ~kFlags) != 0) {
    fail(EINVAL, "pindown_options.flags has unknown bits 0x", std::hex, set.flags & ~kFlags);
  }
  refuse_misspelt_names();
  if (set.monitor == 0) set.monitor = from_environment("PINDOWN_MONITOR", "auto", parse_monitor);
  if (set.max_bytes == 0)
    set.max_bytes = from_environment("PINDOWN_MAX_BYTES", "auto", parse_limit, Unit::bytes);
  if (set.max_regions == 0) {
    set.max_regions = from_environment("PINDOWN_MAX_REGIONS", "auto", parse_limit, Unit::count);
  }
  if (from_environment("PINDOWN_KEEP_SHARED", "no", parse_switch)) set.flags |= PINDOWN_KEEP_SHARED;
  if (from_environment("PINDOWN_MERGE_RIGHTS", "no", parse_switch)) set.flags |= PINDOWN_MERGE_RIGHTS;
  set.local_ranks = std::max<uint64_t>(set.local_ranks, 1);
  return set;
}

}  // namespace pindown::detail
