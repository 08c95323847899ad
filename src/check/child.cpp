#include "check/child.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace pindown::check {

std::string ask_child(const std::function<std::string()>& question) {
  constexpr unsigned kSecondsAllowed = 100;
  const detail::Descriptor file(memfd_create("answer", MFD_CLOEXEC));
  const pid_t child = file ? fork() : -1;
  if (child < 0) detail::fail_errno(errno, "cannot start a process");
  if (child == 0) {
    std::signal(SIGALRM, SIG_DFL);
    alarm(kSecondsAllowed);
    std::string text;
    try {
      text = '+' + question();
    } catch (const std::exception& error) {
      text = std::string("-") + error.what();
    }
    _exit(write(file.get(), text.data(), text.size()) < 0 ? 1 : 0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  std::string text(1 << 16, 0);
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  if (text.starts_with('+')) return text.substr(1);
  if (!text.empty()) throw std::runtime_error(text.substr(1));
  throw std::runtime_error(WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "the process gave no answer");
}

}  // namespace pindown::check
