// Keeps our threads from holding a process alive.
//
// If main ends with pthread_exit, the process exits with its last thread, and ours never end by themselves.
// So while any ExitWatch lives and main may have ended, one more thread looks for the end of the program's
// last thread, and then calls exit as that thread would have.
#pragma once

namespace pindown::detail {

// A forked child abandons those of its parent.
class ExitWatch {
 public:
  ExitWatch();  // throws
  ExitWatch(const ExitWatch&) = delete;
  ExitWatch& operator=(const ExitWatch&) = delete;
  ~ExitWatch();
};

}  // namespace pindown::detail
