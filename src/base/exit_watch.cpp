#include "base/exit_watch.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <memory>
#include <mutex>

#include "base/error.hpp"
#include "base/thread.hpp"
#include "base/thread_list.hpp"

namespace pindown::detail {
namespace {

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  size_t watches = 0;
  bool main_will_tell = false;  // main's end will call after_main_ends
  bool main_has_ended = false;
  bool exiting = false;
  uint64_t watchers_ended = 0;
  std::unique_ptr<Thread> watcher;
};
// Never destroyed, as caches may be used until the process ends.
State& state = *new State;
pthread_key_t main_key;

// Each copy of this code in the process has a watcher. Only the one with the lowest id may exit.
bool only_our_threads_are_left() {
  char letter = 0;
  if (readlink("/proc/self/exe", &letter, 1) == 1) return false;  // the link is main's, and ends with it
  return for_each_thread([self = raw_syscall(SYS_gettid)](pid_t id) {
    const std::optional<ThreadStatus> status = thread_status(id);
    if (!status) return false;
    const std::string_view name(status->name.data());
    if (name == kExitThread) return id >= self;
    return status->state == 'Z' || name == kReaderThread || name == kUnpinThread || name == kChoresThread ||
           name == kNotifyThread || name == kRecycleThread ||
           name.starts_with("iou-");  // io_uring's workers, for which glibc does not wait either
  });
}

// The exit handlers get a thread like one of the program's: its name, a whole stack, and signals.
void exit_for_the_program() {
  const auto finish = [] {
    prctl(PR_SET_NAME, program_invocation_short_name);
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, nullptr);
    std::exit(0);
  };
  try {
    const Thread last("", Thread::Stack::usual, finish);
  } catch (const std::exception&) {
    finish();
  }
}

// The caller has the lock.
void start_watcher_if_needed() {
  if (state.watches == 0 || state.main_will_tell || state.watcher) return;
  const auto watch = [turn = state.watchers_ended] {
    std::unique_lock lock(state.mutex);
    const auto ended = [turn] { return state.watchers_ended != turn; };
    while (!state.changed.wait_for(lock, std::chrono::milliseconds(100), ended)) {
      state.exiting = only_our_threads_are_left();
      if (!state.exiting) continue;
      lock.unlock();
      exit_for_the_program();
    }
  };
  state.watcher = std::make_unique<Thread>(kExitThread, Thread::Stack::small, watch);
}

void after_main_ends(void* /*unused*/) noexcept try {
  const std::lock_guard locked(state.mutex);
  state.main_will_tell = false;
  state.main_has_ended = true;
  start_watcher_if_needed();
} catch (const std::exception&) {
  // With no thread to spare, the process stays until its last cache is destroyed.
}

// Only main itself can ask to be told, which it never gets to do if another thread loads and uses us.
void ask_main_to_tell() noexcept {
  static const bool watches_main = pthread_key_create(&main_key, after_main_ends) == 0;
  if (watches_main && !state.main_has_ended && raw_syscall(SYS_gettid) == getpid())
    state.main_will_tell = pthread_setspecific(main_key, &state) == 0;
}

void after_fork_in_child() {
  new (&state) State;
  ask_main_to_tell();
}

const int fork_handler = (ask_main_to_tell(), pthread_atfork(nullptr, nullptr, after_fork_in_child));

}  // namespace

ExitWatch::ExitWatch() {
  if (fork_handler != 0) fail_errno(fork_handler, "pthread_atfork");
  const std::lock_guard locked(state.mutex);
  ask_main_to_tell();
  ++state.watches;
  try {
    start_watcher_if_needed();
  } catch (...) {
    --state.watches;
    throw;
  }
}

ExitWatch::~ExitWatch() {
  std::unique_ptr<Thread> watcher;  // joined after the unlock
  const std::lock_guard locked(state.mutex);
  if (--state.watches != 0 || state.exiting) return;
  watcher = std::move(state.watcher);
  ++state.watchers_ended;
  state.changed.notify_all();
}

}  // namespace pindown::detail
