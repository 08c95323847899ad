// Work that must not touch the calling process: starting a monitor or loading UCX patches libc for good.
#pragma once

#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <functional>
#include <string>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace pindown::check {

struct EndedChild {
  int status;        // as waitpid gives it
  std::string text;  // what it wrote to its file
};

// The body gets a file to write to, and returns the exit status. A child that takes too long is killed.
inline EndedChild run_in_child(const std::function<int(int file)>& body) {
  constexpr unsigned kSecondsAllowed = 120;
  const detail::Descriptor file(memfd_create("answer", MFD_CLOEXEC));
  const int number = file.get();
  const pid_t child = file ? fork() : -1;
  if (child < 0) detail::fail_errno(errno, "cannot start a process");
  if (child == 0) {
    std::signal(SIGALRM, SIG_DFL);
    alarm(kSecondsAllowed);
    _exit(body(number));
  }
  EndedChild ended{-1, std::string(1 << 16, 0)};
  waitpid(child, &ended.status, 0);
  ended.text.resize(std::max<ssize_t>(pread(number, ended.text.data(), ended.text.size(), 0), 0));
  return ended;
}

// Runs the question in a child. Its exception, or its death, becomes a std::runtime_error here.
inline std::string ask_child(const std::function<std::string()>& question) {
  const auto [status, text] = run_in_child([&](int file) {
    std::string answer;
    try {
      answer = '+' + question();
    } catch (const std::exception& error) {
      answer = std::string("-") + error.what();
    }
    return write(file, answer.data(), answer.size()) < 0 ? 1 : 0;
  });
  if (text.starts_with('+')) return text.substr(1);
  if (!text.empty()) throw std::runtime_error(text.substr(1));
  throw std::runtime_error(WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "the process gave no answer");
}

}  // namespace pindown::check
