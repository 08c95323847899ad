// A thread that makes a cache's progress whenever the cache's descriptor is readable.
#pragma once

#include "base/descriptor.hpp"
#include "base/exit_watch.hpp"
#include "base/thread.hpp"

namespace pindown::detail {

class ProgressThread {
 public:
  // `progress` does the work, and returns the descriptor, or -1 if the program has taken it. Throws.
  explicit ProgressThread(std::function<int()> progress);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread();

 private:
  void run() noexcept;

  const std::function<int()> progress_;
  const Descriptor wake_;
  std::atomic<bool> stopping_ = false;
  ExitWatch exit_watch_;
  Thread thread_{kUnpinThread, Thread::Stack::usual, [this] { run(); }};
};

}  // namespace pindown::detail
