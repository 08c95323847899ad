// `pindown run` and `pindown env`.
#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>
#include <iomanip>
#include <iostream>

#include "base/error.hpp"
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
    return "setenv " + name + " \"" + value + "\"";
  }
  value = shell_word(value);
  if (shell == "sh") return "export " + name + "=" + value + ";";
  for (const char* special : {"!", "\n"}) boost::replace_all(value, special, std::string("\\") + special);
  return "setenv " + name + " " + value + ";";
}

}  // namespace

int env(const Arguments& arguments) {
  Json report = new_report("env");
  check_settings();
  Variables variables = launch_variables(arguments.stats_folder);
  check_stats_folder(variables);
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
  arguments.agent ? take_forwarded_settings() : check_settings();
  const Variables variables = launch_variables(arguments.stats_folder);
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
  try {
    check_stats_folder(variables);
  } catch (const detail::Error& error) {
    // This may be one rank of a job that has waited for days.
    complain(error.what(), "; going on without them");
    unsetenv("PINDOWN_STATS");
  }
  // This process leaves a file even if it never calls a cache. Its children do only if they call one.
  if (std::getenv("PINDOWN_STATS") != nullptr)
    setenv("PINDOWN_STATS_PID", std::to_string(getpid()).c_str(), 1);

  std::vector<char*> words;
  for (const std::string& word : arguments.command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
  const int error = errno;
  complain("cannot run ", std::quoted(words[0]), ": ", detail::errno_text(error));
  return error == ENOENT ? kNotFound : kCannotExecute;
}

}  // namespace pindown::tool
