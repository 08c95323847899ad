#include "config/settings.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <cmath>
#include <iomanip>

#include "base/printable.hpp"
#include "base/sized_struct.hpp"
#include "config/switch_words.h"
#include "config/system_limits.hpp"

namespace pindown::detail {
namespace {

constexpr unsigned kFlags = PINDOWN_KEEP_SHARED | PINDOWN_MERGE_RIGHTS | PINDOWN_SOFT_BUDGET |
                            PINDOWN_PROGRESS_THREAD | PINDOWN_TRUST_HOOKS;
struct Setting {
  Settings bit;
  const char* name;
  uint64_t pindown_options::*limit = nullptr;
  unsigned flag = 0;
};
constexpr auto kSettings = std::to_array<Setting>({
    {kMonitor, "PINDOWN_MONITOR"},
    {kMaxBytes, "PINDOWN_MAX_BYTES", &pindown_options::max_bytes},
    {kMaxRegions, "PINDOWN_MAX_REGIONS", &pindown_options::max_regions},
    {kMaxDeviceBytes, "PINDOWN_MAX_DEVICE_BYTES", &pindown_options::max_device_bytes},
    {kKeepShared, "PINDOWN_KEEP_SHARED", nullptr, PINDOWN_KEEP_SHARED},
    {kMergeRights, "PINDOWN_MERGE_RIGHTS", nullptr, PINDOWN_MERGE_RIGHTS},
    {kSoftBudget, "PINDOWN_SOFT_BUDGET", nullptr, PINDOWN_SOFT_BUDGET},
    {kProgressThread, "PINDOWN_PROGRESS_THREAD", nullptr, PINDOWN_PROGRESS_THREAD},
});

const Setting* setting_named(std::string_view name) {
  const auto* found = std::ranges::find(kSettings, name, &Setting::name);
  return found != kSettings.end() ? found : nullptr;
}

std::string not_a_setting(std::string_view name) {
  std::string text = text_of(printable(name), " is not a setting; there are ");
  for (const Setting& setting : kSettings)
    text += text_of(&setting != kSettings.data() ? ", " : "", setting.name);
  return text;
}

std::string tidy(std::string_view name, std::string_view text) {
  constexpr size_t kLongest = 100;
  if (text.size() > kLongest) fail(EINVAL, name, " is longer than ", kLongest, " characters");
  const std::locale& plain = std::locale::classic();
  return boost::to_lower_copy(boost::trim_copy(std::string(text), plain), plain);
}

[[noreturn]] void refuse(std::string_view name, std::string_view text, const char* advice) {
  fail(EINVAL, name, " is ", std::quoted(printable(text)), "; ", advice);
}

// Other PINDOWN_ variables are left alone, as sites use them for paths. One that begins like a setting, in
// any letter case, is a slip or a later release's, and should not just do nothing.
void warn_of_a_slip() {
  constexpr size_t kStem = std::string_view("PINDOWN_MAX").size();
  static std::atomic<bool> warned;
  for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
    const std::string_view name(*variable, std::strcspn(*variable, "="));
    const auto resembles = [&](const Setting& setting) {
      return strncasecmp(*variable, setting.name, kStem) == 0;
    };
    if (std::ranges::any_of(kSettings, resembles) && name != "PINDOWN_PROFILE" &&
        setting_named(name) == nullptr && !warned.exchange(true))
      warn(not_a_setting(name.substr(0, 100)), '.');
  }
}

bool is_open(const pindown_options& options, const Setting& setting) {
  if (setting.limit != nullptr) return options.*setting.limit == 0;
  return setting.flag != 0 ? ((options.flags | options.flags_off) & setting.flag) == 0 : options.monitor == 0;
}

}  // namespace

uint64_t parse_limit(std::string_view name, std::string_view text, Unit unit, uint64_t whole) {
  const char* advice = unit == Unit::bytes ? "give a size such as 512M or 2GiB, 'auto' or 'unlimited'"
                                           : "give a count such as 5000 or 64k, 'auto' or 'unlimited'";
  const std::string value = tidy(name, text);
  if (value == "auto") return PINDOWN_AUTO;
  if (value == "unlimited" || value == "inf" || value == "infinity") return PINDOWN_UNLIMITED;

  double number = 0;
  const char* end = value.data() + value.size();
  const auto [rest, error] = std::from_chars(value.data(), end, number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) refuse(name, text, advice);
  const std::string_view digits(value.data(), rest);

  std::string suffix = boost::trim_left_copy(std::string(rest, end), std::locale::classic());
  const size_t prefix = suffix.empty() ? std::string_view::npos : std::string_view("kmgtp").find(suffix[0]);
  if (suffix == "%" && whole != 0) {
    if (number > 100) refuse(name, text, "that is more than there is");
    number *= static_cast<double>(whole) / 100;
    suffix.clear();
  } else if (prefix != std::string_view::npos) {
    number = std::ldexp(number, 10 * (static_cast<int>(prefix) + 1));
    suffix.erase(0, suffix[1] == 'i' ? 2 : 1);
  } else if (digits.find('.') != std::string_view::npos && digits.find('e') == std::string_view::npos) {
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
  if (value == "off") return PINDOWN_MONITOR_NONE;
  for (unsigned kind = PINDOWN_MONITOR_AUTO; kind <= PINDOWN_MONITOR_NONE; ++kind) {
    if (value == monitor_name(kind)) return static_cast<pindown_monitor_kind>(kind);
  }
  refuse(name, text, "give auto, module, hybrid, strict, uffd, hooks or none");
}

bool parse_switch(std::string_view name, std::string_view text) {
  const std::string value = tidy(name, text);
  if (!is_yes(value.c_str()) && !is_no(value.c_str())) refuse(name, text, "give yes or no");
  return is_yes(value.c_str());
}

void apply_setting(pindown_options& options, std::string_view name, std::string_view text) {
  const Setting* setting = setting_named(name);
  if (setting == nullptr) fail(EINVAL, not_a_setting(name));
  if (tidy(name, text).empty()) return;
  if (setting->limit != nullptr) {
    const bool of_memory = setting->bit == kMaxBytes && text.find('%') != std::string_view::npos;
    const uint64_t whole = of_memory ? std::min(physical_memory(), cgroup_memory_limit()) /
                                           std::max<uint64_t>(options.local_ranks, 1)
                                     : 0;
    options.*setting->limit =
        parse_limit(name, text, setting->bit == kMaxRegions ? Unit::count : Unit::bytes, whole);
  } else if (setting->flag == 0) {
    options.monitor = parse_monitor(name, text);
  } else if (parse_switch(name, text)) {
    options.flags |= setting->flag;
    options.flags_off &= ~uint64_t{setting->flag};
  } else {
    options.flags &= ~setting->flag;
    options.flags_off |= setting->flag;
  }
}

pindown_options read_settings(const pindown_options* options, unsigned used) {
  pindown_options set = options != nullptr ? read_sized(options, "pindown_options") : pindown_options{};
  if (set.monitor > PINDOWN_MONITOR_NONE)
    fail(EINVAL, "pindown_options.monitor is ", set.monitor, ", which is unknown");
  if (const uint64_t unknown = (set.flags | set.flags_off) & ~uint64_t{kFlags})
    fail(EINVAL, "pindown_options.flags has unknown bits 0x", std::hex, unknown);
  if ((set.flags & set.flags_off) != 0)
    fail(EINVAL, "pindown_options has a flag in both flags and flags_off");
  set.local_ranks = std::max<uint64_t>(set.local_ranks, 1);
  warn_of_a_slip();
  for (const Setting& setting : kSettings) {
    // A privileged program does not trust its environment.
    const char* text =
        (used & setting.bit) != 0 && is_open(set, setting) ? secure_getenv(setting.name) : nullptr;
    if (text != nullptr) apply_setting(set, setting.name, text);
    if (setting.limit != nullptr && set.*setting.limit == 0) set.*setting.limit = PINDOWN_AUTO;
  }
  // On some cards, each gibibyte that is registered makes the next registration slower.
  if (set.max_device_bytes == PINDOWN_AUTO) set.max_device_bytes = physical_memory() / 2 / set.local_ranks;
  if (set.monitor == 0) set.monitor = PINDOWN_MONITOR_AUTO;
  return set;
}

}  // namespace pindown::detail
