#include "tool/environment.hpp"

#include <unistd.h>

#include <boost/algorithm/string.hpp>
#include <iomanip>

#include "plugin/record/record_file.h"
#include "plugin/switches.hpp"
#include "tool/output.hpp"
#include "tool/stats_files.hpp"
#include "tool/system.hpp"

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;

const std::string kForwarded = "OMPI_";

std::string value_of(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> items_of(const std::string& list, const char* separators) {
  std::vector<std::string> items;
  return boost::split(items, list, boost::is_any_of(separators));
}

// The user's entries keep their places, and a second `run` adds nothing.
std::string joined(const std::string& list, const std::string& entry) {
  if (list.empty()) return entry;
  if (std::ranges::count(items_of(list, ":"), entry) != 0) return list;
  return list + ":" + entry;
}

void warn_of_settings_that_defeat_us() {
  const auto warn_unless = [](const char* name, bool harmless, const char* effect) {
    if (!value_of(name).empty() && !harmless) {
      warn("keeping your ", name, "=", printable(value_of(name)), ", but ", effect);
    }
  };
  const auto is_off = [](const char* name) {
    const std::string value = boost::to_lower_copy(boost::trim_copy(value_of(name)));
    return std::ranges::count(std::array{"n", "no", "off", "0", "false"}, value) != 0;
  };
  const auto selects = [](const char* name, const char* component) {
    const bool excludes = value_of(name).starts_with('^');
    return (std::ranges::count(items_of(value_of(name), "^, "), component) != 0) != excludes;
  };
  warn_unless("OMPI_MCA_rcache", selects("OMPI_MCA_rcache", "pindown"), "Open MPI then keeps its own cache");
  warn_unless("FI_MR_CACHE_MONITOR",
              value_of("FI_MR_CACHE_MONITOR") == "disabled" || value_of("FI_MR_CACHE_MONITOR") == "kdreg2" ||
                  plugin::libfabric_setting() == "off",
              "libfabric then keeps that monitor, which can miss changes");
  for (const char* name : {"OMPI_MCA_mpi_leave_pinned", "OMPI_MCA_opal_leave_pinned"}) {
    warn_unless(name, !is_off(name), "nothing is then kept for Open MPI's own transports");
  }
}

// The library does the same for its own settings.
void warn_of_slips() {
  for (const auto& [name, value] : variables_beginning("")) {
    if (name == "PINDOWN_STATS_PID" || name == "PINDOWN_UCX_SELF") continue;
    for (const std::string known :
         {"PINDOWN_DISABLE", "PINDOWN_LIBFABRIC", "PINDOWN_PROFILE", "PINDOWN_RECYCLE", "PINDOWN_REQUIRE",
          "PINDOWN_STATS", "PINDOWN_UCX", "PINDOWN_VERBS"}) {
      if (boost::istarts_with(name, known.substr(0, known.size() - 1)) && name != known)
        warn(printable(name), " is not a setting; there is ", known);
    }
  }
}

}  // namespace

Variables variables_beginning(const std::string& prefix) {
  Variables found;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string entry = *variable;
    if (entry.starts_with(prefix))
      found.emplace_back(entry.substr(0, entry.find('=')), entry.substr(entry.find('=') + 1));
  }
  return found;
}

void check_settings() {
  const unsigned monitor = resolved_settings().monitor;
  if (const std::string why = monitor != PINDOWN_MONITOR_AUTO ? why_monitor_fails(monitor) : "";
      !why.empty()) {
    throw std::runtime_error(why);
  }
  for (const char* name :
       {"PINDOWN_FORWARD", "PINDOWN_PROFILE", "PINDOWN_RECYCLE", "PINDOWN_REQUIRE", "PINDOWN_VERBS"})
    plugin::check_switch(name);
  warn_of_settings_that_defeat_us();
  warn_of_slips();
}

Variables launch_variables() {
  const std::string folder = plugin_folder();
  if (folder.find_first_of(":;$") != std::string::npos) {
    detail::fail(EINVAL, "the loader cannot be given ", std::quoted(folder),
                 "; move pindown to a path without :, ; or $");
  }

  Variables variables;
  // LD_PRELOAD splits at spaces, and the search path does not.
  const bool spaced = folder.find(' ') != std::string::npos;
  if (spaced) variables.emplace_back("LD_LIBRARY_PATH", joined(value_of("LD_LIBRARY_PATH"), folder));
  std::string preloaded = value_of("LD_PRELOAD");
  const auto preload = [&](const char* file) {
    const fs::path path = fs::path(folder) / file;
    if (!fs::exists(path)) detail::fail(ENOENT, path, " is missing; install pindown again");
    preloaded = joined(preloaded, spaced ? path.filename() : path);
  };
  preload("libpindown-preload.so");
  if (is_switched_on("PINDOWN_VERBS")) preload("libpindown-verbs.so");
  variables.emplace_back("LD_PRELOAD", preloaded);
  // AddressSanitizer would refuse to start behind it, if the program has default options of its own.
  variables.emplace_back("ASAN_OPTIONS", joined(value_of("ASAN_OPTIONS"), "verify_asan_link_order=0"));
  return variables;
}

std::string stats_pattern(const std::string& given, bool only_its_fixed_part) {
  std::string pattern = boost::trim_copy(given.empty() ? value_of("PINDOWN_STATS") : given);
  if (pattern.empty()) return pattern;
  const auto refuse = [&](int error) {
    detail::fail_errno(error, "cannot write statistics to ", std::quoted(printable(pattern)));
  };
  std::error_code error;
  if (!pattern.starts_with('/')) pattern = fs::path(as_pattern(fs::current_path(error))) / pattern;
  if (error) refuse(error.value());
  record_file file{};
  const identity who = identity_in(environ);
  if (const int failure = make_record_folder(
          &file, (only_its_fixed_part ? as_pattern(fixed_part_of(pattern)) : pattern).c_str(), &who))
    refuse(failure);
  // Only a try can tell: access says yes to root on file systems that take no file. Below a fixed part, a
  // site may have made a folder for each user.
  if (only_its_fixed_part && fixed_part_of(pattern).ends_with("/.")) return pattern;
  std::string probe = fs::path(file.folder) / ".XXXXXX.json.part";
  const int descriptor = mkstemps(probe.data(), std::string_view(".json.part").size());
  if (descriptor < 0) refuse(errno);
  close(descriptor);
  unlink(probe.c_str());
  return pattern;
}

void add_forwarding(Variables& variables) {
  const std::string self = own_path();
  if (self.find(' ') != std::string::npos)
    return warn("Open MPI cannot start ", std::quoted(self),
                " on other nodes; give mpirun -x LD_PRELOAD -x LD_LIBRARY_PATH");
  variables.emplace_back("PINDOWN_FORWARD", "yes");
}

void take_forwarded_settings() {
  for (const auto& [name, value] : variables_beginning(kForwarded + "PINDOWN_"))
    setenv(name.substr(kForwarded.size()).c_str(), value.c_str(), 0);
}

}  // namespace pindown::tool
