// Other programs, run through the shell.
#pragma once

#include <string>
#include <vector>

namespace pindown::tool {

// One word for sh or csh, whatever letters the text has.
std::string shell_word(std::string text);

struct Finished {
  bool succeeded;
  bool timed_out;
  std::string output;  // of both streams
};
Finished run_and_capture(const std::vector<std::string>& command, unsigned most_seconds);

}  // namespace pindown::tool
