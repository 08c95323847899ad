#include "tool/shell.hpp"

#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cstdio>

#include "base/error.hpp"

namespace pindown::tool {

std::string shell_word(std::string text) {
  boost::replace_all(text, "'", "'\\''");
  return "'" + text + "'";
}

Finished run_and_capture(const std::vector<std::string>& command) {
  std::string line = "exec";
  for (const std::string& word : command) line += " " + shell_word(word);
  FILE* pipe = popen((line + " 2>&1 </dev/null").c_str(), "re");
  if (pipe == nullptr) detail::fail_errno(errno, "cannot run ", command.front());
  std::string output;
  std::array<char, 4096> block{};
  while (const size_t got = std::fread(block.data(), 1, block.size(), pipe)) output.append(block.data(), got);
  return {pclose(pipe) == 0, output};
}

}  // namespace pindown::tool
