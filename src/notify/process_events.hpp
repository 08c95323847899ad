// The process's one dispatcher and its event sources.
#pragma once

#include "notify/file_source.hpp"
#include "notify/hook_source.hpp"
#include "notify/userfaultfd_source.hpp"

namespace pindown::detail {

class ProcessEvents {
 public:
  // Made at the first call, and again in a forked child. Never destroyed.
  static ProcessEvents& get();

  Dispatcher& dispatcher() { return dispatcher_; }
  FileSource& files() { return files_; }
  HookSource& hooks() { return hooks_; }
  UserfaultfdSource& userfaultfd() { return userfaultfd_; }

 private:
  ProcessEvents() = default;
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  Dispatcher dispatcher_;
  FileSource files_{dispatcher_};
  HookSource hooks_{dispatcher_};
  UserfaultfdSource userfaultfd_{dispatcher_};
};

}  // namespace pindown::detail
