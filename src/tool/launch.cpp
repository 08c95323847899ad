// `pindown run` and `pindown env`.
#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>
#include <filesystem>
#include <iomanip>
#include <iostream>

#include "base/error.hpp"
#include "plugin/switches.hpp"
#include "tool/commands.hpp"
#include "tool/environment.hpp"
#include "tool/output.hpp"
#include "tool/shell.hpp"

namespace pindown::tool {
namespace {

std::string line_for(const std::string& shell, const std::string& name, std::string value) {
  if (shell == "modulefile") {
    for (const char* special : {"\\", "\"", "$", "["})
      boost::replace_all(value, special, std::string("\\") + special);
    return (name.starts_with("LD_") || name == "ASAN_OPTIONS" ? "append-path " : "setenv ") + name + " \"" +
           value + "\"";
  }
  value = shell_word(value);
  if (shell == "sh") return "export " + name + "=" + value + ";";
  for (const char* special : {"!", "\n"}) boost::replace_all(value, special, std::string("\\") + special);
  return "setenv " + name + " " + value + ";";
}

bool can_write_stats(const Variables& variables) try {
  return check_stats_folder(variables), true;
} catch (const detail::Error& error) {
  return complain(error.what(), "; going on without them"), false;
}

void put_plugins_in_place(const Arguments& arguments) {
  if (!arguments.agent) check_settings();
  const Variables variables = launch_variables(arguments.stats_folder);
  unsetenv("PINDOWN_STATS");
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  // This may be one rank of a job that has waited for days.
  if (!can_write_stats(variables)) unsetenv("PINDOWN_STATS");
  // This process leaves a file even if it never calls a cache. Its children do only if they call one.
  if (std::getenv("PINDOWN_STATS") != nullptr)
    setenv("PINDOWN_STATS_PID", std::to_string(getpid()).c_str(), 1);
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
  if (arguments.shell == "modulefile") {  // it adds to the lists of whoever loads it
    for (const char* list : {"LD_PRELOAD", "LD_LIBRARY_PATH", "ASAN_OPTIONS"}) unsetenv(list);
  }
  Variables variables = launch_variables(arguments.stats_folder);
  // A site's folder for statistics must not cost a job its cache.
  arguments.stats_folder.empty() ? static_cast<void>(can_write_stats(variables))
                                 : check_stats_folder(variables);
  add_forwarding(variables);
  for (const auto& [name, value] : variables) {
    report["variables"][name] = value;
    if (!arguments.json) std::cout << line_for(arguments.shell, name, value) << '\n';
  }
  if (arguments.json) print_json(report);
  return kFine;
}

int run(const Arguments& arguments) {
  if (arguments.command.empty()) throw std::runtime_error("run needs a command: pindown run -- ./app");
  if (arguments.command[0].starts_with('-'))
    throw std::runtime_error("run has no option " + arguments.command[0]);
  if (arguments.agent) take_forwarded_settings();
  if (!plugin::disabled()) put_plugins_in_place(arguments);

  std::vector<char*> words;
  for (const std::string& word : arguments.command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  const int error = execute(words, arguments.agent);
  complain("cannot run ", std::quoted(words[0]), ": ", detail::errno_text(error));
  return error == ENOENT ? kNotFound : kCannotExecute;
}

}  // namespace pindown::tool
