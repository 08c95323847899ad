#include "tool/environment.hpp"

#include <unistd.h>

#include <boost/algorithm/string.hpp>
#include <iomanip>

#include "tool/output.hpp"
#include "tool/system.hpp"

namespace pindown::tool {
namespace {

namespace fs = std::filesystem;

std::string value_of(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> items_of(const std::string& list, const char* separators) {
  std::vector<std::string> items;
  return boost::split(items, list, boost::is_any_of(separators));
}

// The user's entries keep their places, and a second `run` adds nothing.
std::string joined(const std::string& list, const std::string& entry, bool prepend) {
  if (list.empty()) return entry;
  if (std::ranges::count(items_of(list, ":"), entry) != 0) return list;
  return prepend ? entry + ":" + list : list + ":" + entry;
}

std::string usable_stats_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  // Only a try can tell: access says yes to root on file systems that take no file.
  std::string probe = folder / ".pindown-XXXXXX";
  const int file = error ? -1 : mkstemp(probe.data());
  if (file < 0) detail::fail_errno(error ? error.value() : errno, "cannot write statistics to ", folder);
  close(file);
  unlink(probe.c_str());
  return fs::canonical(folder);
}

void warn_of_settings_that_defeat_us() {
  const auto warn_unless = [](const char* name, bool harmless, const char* effect) {
    if (!value_of(name).empty() && !harmless) {
      complain("keeping your ", name, "=", printable(value_of(name)), ", but ", effect);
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
  const char* own_cache = "UCX then uses a cache of its own, which can go stale";
  warn_unless("UCX_RCACHE_ENABLE", is_off("UCX_RCACHE_ENABLE"), own_cache);
  for (const char* name : {"UCX_IB_REG_METHODS", "UCX_REG_METHODS"})
    warn_unless(name, value_of(name) == "direct", own_cache);
  warn_unless("UCX_IB_FORK_INIT", is_off("UCX_IB_FORK_INIT"),
              "nothing is kept while ibv_fork_init is in force");
  for (const char* name : {"RDMAV_FORK_SAFE", "IBV_FORK_SAFE"})
    warn_unless(name, false, "nothing is kept while ibv_fork_init is in force");
  warn_unless("OMPI_MCA_rcache", selects("OMPI_MCA_rcache", "pindown"), "Open MPI then does not use pindown");
  warn_unless("OMPI_MCA_memory", !selects("OMPI_MCA_memory", "patcher"),
              "if it replaces our hooks, each hit makes a system call");
  for (const char* name : {"OMPI_MCA_mpi_leave_pinned", "OMPI_MCA_opal_leave_pinned"}) {
    warn_unless(name, !is_off(name), "nothing is then kept for Open MPI's own transports");
  }
}

}  // namespace

Variables launch_variables(const std::string& stats_folder) {
  const unsigned monitor = resolved_settings().monitor;
  if (const std::string why = monitor != PINDOWN_MONITOR_AUTO ? why_monitor_fails(monitor) : "";
      !why.empty()) {
    throw std::runtime_error(why);
  }
  const std::string folder = plugin_folder();
  const fs::path preload = fs::path(folder) / "libpindown-preload.so";
  if (!fs::exists(preload)) detail::fail(ENOENT, preload, " is missing; install pindown again");
  if (folder.find_first_of(":;$") != std::string::npos) {
    detail::fail(EINVAL, "the loader cannot be given ", std::quoted(folder),
                 "; move pindown to a path without :, ; or $");
  }

  Variables variables;
  // LD_PRELOAD splits at spaces, and the search path does not.
  const bool spaced = folder.find(' ') != std::string::npos;
  if (spaced) variables.emplace_back("LD_LIBRARY_PATH", joined(value_of("LD_LIBRARY_PATH"), folder, false));
  variables.emplace_back("LD_PRELOAD",
                         joined(value_of("LD_PRELOAD"), spaced ? preload.filename() : preload, false));
  if (fs::exists(fs::path(folder) / "mca_rcache_pindown.so")) {
    const char* name = "OMPI_MCA_mca_base_component_path";
    variables.emplace_back(
        name, joined(value_of(name).empty() ? "SYSTEM_DEFAULT:USER_DEFAULT" : value_of(name), folder, true));
    // Unless PMIx has a path of its own, Open MPI 5 hands it this one, and it complains.
    const char* pmix_path = "PMIX_MCA_mca_base_component_path";
    variables.emplace_back(pmix_path, value_of(pmix_path));
    if (value_of("OMPI_MCA_memory").empty()) variables.emplace_back("OMPI_MCA_memory", "^patcher");
  }
  const std::string stats = stats_folder.empty() ? value_of("PINDOWN_STATS") : stats_folder;
  if (!stats.empty()) variables.emplace_back("PINDOWN_STATS", usable_stats_folder(stats));
  warn_of_settings_that_defeat_us();
  return variables;
}

}  // namespace pindown::tool
