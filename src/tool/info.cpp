// `pindown info`.
#include <dlfcn.h>
#include <sys/resource.h>

#include <iostream>
#include <pindown/monitor.hpp>

#include "plugin/supported.hpp"
#include "plugin/switches.hpp"
#include "tool/check/child.hpp"
#include "tool/commands.hpp"
#include "tool/output.hpp"
#include "tool/system.hpp"

namespace pindown::tool {
namespace {

std::string why_uring_fails() try {
  const Uring uring;
  return "";
} catch (const Error& error) {
  return error.what();
}

// What a function of a library on the search path says, or nothing if there is no such library.
template <typename Function>
std::string ask_library(const char* library, const char* name,
                        const std::function<std::string(Function*)>& ask) try {
  return check::ask_child([&] {
    void* loaded = dlopen(library, RTLD_LAZY);
    void* function = loaded != nullptr ? dlsym(loaded, name) : nullptr;
    return function != nullptr ? ask(reinterpret_cast<Function*>(function)) : "";
  });
} catch (const std::runtime_error&) {
  return "";
}

Json stack(const std::string& version, bool known, const char* plugin) {
  if (version.empty()) return nullptr;
  return {{"version", version}, {"supported", known}, {"plugin_installed", exists(plugin_folder() / plugin)}};
}

Json ucx() {
  const std::string version =
      ask_library<const char*()>("libucp.so.0", "ucp_get_version_string", [](auto* get) { return get(); });
  unsigned major = 0;
  unsigned minor = 0;
  char dot = 0;
  std::istringstream(version) >> major >> dot >> minor;
  Json found = stack(version, plugin::supports_ucx(major, minor), "libuct_pindown.so");
  if (!found.is_null() && found["supported"] == false) found["guard_is_tried"] = true;
  return found;
}

Json open_mpi() {
  std::string version =
      ask_library<int(char*, int*)>("libmpi.so.40", "MPI_Get_library_version", [](auto* get) {
        std::array<char, 8192> text{};
        int length = 0;
        get(text.data(), &length);
        return std::string(text.data());
      });
  version = version.substr(0, version.find(','));
  version.erase(0, version.find(" v") + 2);
  const bool known = std::ranges::any_of(
      plugin::kOpenMpis, [&](const plugin::OpenMpi& mpi) { return version.starts_with(mpi.series); });
  return stack(version, known, "mca_rcache_pindown.so");
}

Json libfabric() {
  const std::string version = ask_library<uint32_t()>("libfabric.so.1", "fi_version", [](auto* get) {
    return detail::text_of(get() >> 16, '.', get() & 0xffff);
  });
  return stack(version, strverscmp(version.c_str(), "1.14") >= 0, "libpindown-fabric.so");
}

// With the stacks loaded, as a job would have them.
Json doubt() try {
  const std::string text = check::ask_child([] {
    close(STDERR_FILENO);
    for (const char* library : {"libucp.so.0", "libmpi.so.40", "libfabric.so.1"}) dlopen(library, RTLD_LAZY);
    const Monitor monitor({PINDOWN_MONITOR_HYBRID});
    return std::string(pindown_doubt() != nullptr ? pindown_doubt() : "");
  });
  return text.empty() ? Json() : Json(text);
} catch (const std::runtime_error& error) {
  return std::string("not known: ") + error.what();
}

std::string stack_text(const Json& found) {
  if (found.is_null()) return "none on the library path";
  if (found.contains("guard_is_tried"))
    return found["version"].get<std::string>() + ": unknown, so each job tries the guard";
  const char* verdict = found["supported"] == false ? ": not supported, so it keeps its own cache"
                        : found["plugin_installed"] == false
                            ? ": supported, but this build has no plugin for it"
                            : ": supported";
  return found["version"].get<std::string>() + verdict;
}

std::string reason_for_budget(uint64_t bytes, uint64_t memlock) {
  const std::string setting = boost::to_lower_copy(plugin::trimmed_setting("PINDOWN_MAX_BYTES"));
  if (!setting.empty() && setting != "auto") return "PINDOWN_MAX_BYTES sets that for each cache.";
  return bytes == memlock / 4 * 3
             ? "That is three quarters of ulimit -l, for each rank. Raise that limit for more."
             : "That is half of the memory, and the ranks of a node share it. PINDOWN_MAX_BYTES changes it.";
}

void print(const Json& report) {
  const auto works = [](const Json& problem) {
    return problem.is_null() ? "works" : problem.get<std::string>();
  };
  Table rows{{"pindown", pindown_version()},
             {"monitor in use", report["monitor"].is_null() ? "none starts" : report["monitor"]}};
  rows.push_back({"", "A monitor is how pindown learns that memory has changed. These are the kinds:"});
  for (const auto& [name, monitor] : report["monitors"].items())
    rows.push_back({"  " + name, works(monitor["problem"])});
  rows.push_back({"doubt", report["doubt"].is_null()
                               ? "none: pindown can hook every call by which the stacks below change memory"
                               : report["doubt"].get<std::string>()});
  for (const Json& device : report["devices"]) {
    rows.push_back({"RDMA device " + device["name"].get<std::string>(),
                    device["usable"] == true ? device["max_regions"].dump() + " regions at most"
                                             : "cannot be opened (check /dev/infiniband)"});
  }
  if (report["devices"].empty())
    rows.push_back({"RDMA devices",
                    "none, so MPI has no registrations to protect here. Freed buffers are still recycled."});
  rows.push_back({"io_uring", works(report["io_uring"]["problem"])});
  rows.push_back({"ulimit -l", bytes_text(report["memlock_bytes"])});
  rows.push_back({"budget", bytes_text(report["budget"]["max_bytes"]) + " may stay pinned, in at most " +
                                report["budget"]["max_regions"].dump() + " registrations"});
  rows.push_back({"", report["budget"]["why"]});
  rows.push_back({"UCX", stack_text(report["ucx"])});
  rows.push_back({"Open MPI", stack_text(report["open_mpi"])});
  rows.push_back({"libfabric", stack_text(report["libfabric"])});
  print_table(rows);
}

}  // namespace

int info(const Arguments& arguments) {
  const pindown_options settings = resolved_settings();
  const auto state = [](const std::string& problem) {
    return Json{{"works", problem.empty()}, {"problem", problem.empty() ? Json() : Json(problem)}};
  };
  Json report = new_report("info");
  report["pindown"] = pindown_version();
  for (unsigned kind = PINDOWN_MONITOR_MODULE; kind <= PINDOWN_MONITOR_NONE; ++kind) {
    report["monitors"][pindown_monitor_name(kind)] = state(why_monitor_fails(kind));
  }
  report["monitor"] = why_monitor_fails(settings.monitor).empty() ? Json(monitor_in_use()) : Json();
  report["doubt"] = doubt();
  report["devices"] = rdma_devices();
  report["io_uring"] = state(why_uring_fails());
  rlimit memlock{};
  getrlimit(RLIMIT_MEMLOCK, &memlock);
  report["memlock_bytes"] = memlock.rlim_cur;
  report["budget"] = {{"max_bytes", settings.max_bytes},
                      {"max_regions", settings.max_regions},
                      {"why", reason_for_budget(settings.max_bytes, memlock.rlim_cur)}};
  report["ucx"] = ucx();
  report["open_mpi"] = open_mpi();
  report["libfabric"] = libfabric();
  arguments.json ? print_json(report) : print(report);
  return report["monitor"].is_null() || report["monitor"] == "none" ? kFindings : kFine;
}

}  // namespace pindown::tool
