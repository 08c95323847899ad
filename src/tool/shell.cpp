#include "tool/shell.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <memory>

#include "base/error.hpp"

namespace pindown::tool {

std::string shell_word(std::string text) {
  boost::replace_all(text, "'", "'\\''");
  return "'" + text + "'";
}

// A file takes the output, since ranks that outlive their launcher would keep a pipe open.
Finished run_and_capture(const std::vector<std::string>& command, unsigned most_seconds) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  if (!file) detail::fail_errno(errno, "cannot make a file for the output of ", command.front());
  const std::string path = detail::text_of("/proc/", getpid(), "/fd/", fileno(file.get()));
  std::string line = detail::text_of("exec timeout --foreground --kill-after 5 ", most_seconds);
  for (const std::string& word : command) line += " " + shell_word(word);
  const auto start = std::chrono::steady_clock::now();
  const int status = std::system((line + " >>" + path + " 2>&1 </dev/null").c_str());
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT) throw std::runtime_error("interrupted");
  const bool timed_out =
      status != 0 && std::chrono::steady_clock::now() - start >= std::chrono::seconds(most_seconds);
  std::ostringstream output;
  output << std::ifstream(path).rdbuf();
  return {status == 0, timed_out, output.str()};
}

}  // namespace pindown::tool
