// `pindown run` and `pindown env`.
#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>
#include <filesystem>
#include <iomanip>
#include <iostream>

#include "base/error.hpp"
#include "plugin/entries.h"
#include "plugin/record/record_file.h"
#include "plugin/switches.hpp"
#include "tool/commands.hpp"
#include "tool/environment.hpp"
#include "tool/output.hpp"
#include "tool/shell.hpp"
#include "tool/system.hpp"

namespace pindown::tool {
namespace {

std::string escaped(std::string text, std::initializer_list<const char*> specials) {
  for (const char* special : specials) boost::replace_all(text, special, std::string("\\") + special);
  return text;
}

std::string line_for(const std::string& shell, const std::string& name, const std::string& value) {
  if (printable(value, "\t\n") != value)
    detail::fail(EINVAL, name, " would be ", std::quoted(printable(value)),
                 ", which has a control character or is not UTF-8");
  const bool is_a_list = name.starts_with("LD_") || name == "ASAN_OPTIONS";
  if (shell == "modulefile")
    return (is_a_list ? "append-path " : "setenv ") + name + " \"" + escaped(value, {"\\", "\"", "$", "["}) +
           "\"";
  if (shell == "lua")
    return (is_a_list ? "append_path(\"" : "setenv(\"") + name + "\", \"" +
           escaped(value, {"\\", "\"", "\n"}) + "\")";
  if (shell == "fish") return "set -gx " + name + " '" + escaped(value, {"\\", "'"}) + "';";
  if (shell == "csh") return "setenv " + name + " " + escaped(shell_word(value), {"!", "\n"}) + ";";
  return "export " + name + "=" + shell_word(value) + ";";
}

// Statistics must not cost a job its run, which may have waited for days.
std::string stats_pattern_or_none(const std::string& given, bool only_its_fixed_part) try {
  return stats_pattern(given, only_its_fixed_part);
} catch (const detail::Error& error) {
  write_without_signals(STDERR_FILENO,
                        detail::text_of("pindown: ", error.what(), "; going on without them\n").c_str());
  return "";
}

// A process that has opted out gets the preloaded library only to leave its record.
void put_plugins_in_place(const Arguments& arguments) {
  const bool is_disabled = plugin::disabled();
  if (!arguments.agent && !is_disabled) check_settings();
  if (const std::string why =
          !arguments.agent && !is_disabled && is_switched_on("PINDOWN_REQUIRE") ? why_not_protected() : "";
      !why.empty())
    throw std::runtime_error(PINDOWN_NOT_AS_REQUIRED + why);
  const std::string pattern = stats_pattern_or_none(arguments.stats_folder, false);
  if (pattern.empty()) {
    unsetenv("PINDOWN_STATS");
    if (is_disabled) return;
    if (is_switched_on("PINDOWN_PROFILE"))
      warn("the profile goes into the statistics, so give --stats a folder too");
  } else {
    setenv("PINDOWN_STATS", pattern.c_str(), 1);
    // This process leaves a file even if it never calls a cache. Its children do only if they call one.
    setenv("PINDOWN_STATS_PID", std::to_string(getpid()).c_str(), 1);
  }
  if (is_disabled) unsetenv("PINDOWN_VERBS");
  for (const auto& [name, value] : launch_variables()) setenv(name.c_str(), value.c_str(), 1);
}

// A launcher also looks for a program in the working folder, and Open MPI's in the folders of its --path.
int execute(const std::vector<char*>& words, bool for_a_launcher) {
  const std::string name = words[0];
  const bool as_open_mpi =
      std::getenv("OMPI_COMM_WORLD_RANK") != nullptr && name.find('/') == std::string::npos;
  const char* path = as_open_mpi ? std::getenv("OMPI_exec_path") : nullptr;
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');)
    execv((std::filesystem::path(folder) / name).c_str(), words.data());
  execvp(words[0], words.data());
  const int error = errno;
  if (as_open_mpi || for_a_launcher) execv(words[0], words.data());
  return error;
}

}  // namespace

int env(const Arguments& arguments) {
  Json report = new_report("env");
  check_settings();
  if (arguments.shell == "modulefile" ||
      arguments.shell == "lua") {  // it adds to the lists of whoever loads it
    for (const char* list : {"LD_PRELOAD", "LD_LIBRARY_PATH", "ASAN_OPTIONS"}) unsetenv(list);
  }
  Variables variables = launch_variables();
  const std::string pattern = arguments.stats_folder.empty() ? stats_pattern_or_none("", true)
                                                             : stats_pattern(arguments.stats_folder, true);
  if (!pattern.empty()) variables.emplace_back("PINDOWN_STATS", pattern);
  add_forwarding(variables);
  std::string script;
  for (const auto& [name, value] : variables) {
    report["variables"][name] = value;
    if (!arguments.json) script += line_for(arguments.shell, name, value) + '\n';
  }
  if (arguments.json) print_json(report);
  std::cout << script;
  return kFine;
}

int run(const Arguments& arguments) {
  if (arguments.command.empty()) throw std::runtime_error("run needs a command: pindown run -- ./app");
  if (arguments.command[0].starts_with('-'))
    throw std::runtime_error("run has no option " + arguments.command[0]);
  if (arguments.agent) take_forwarded_settings();
  put_plugins_in_place(arguments);

  std::vector<char*> words;
  for (const std::string& word : arguments.command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  const int error = execute(words, arguments.agent);
  warn("cannot run ", std::quoted(words[0]), ": ", detail::errno_text(error));
  return error == ENOENT ? kNotFound : kCannotExecute;
}

}  // namespace pindown::tool
