#include "plugin/job/chores.hpp"

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "base/exit_watch.hpp"
#include "base/thread.hpp"

namespace pindown::job {
namespace {

struct Chores {
  std::mutex mutex;
  std::condition_variable started;
  std::map<const void*, std::function<void()>> work;
  std::optional<detail::ExitWatch> exit_watch;
  std::optional<detail::Thread> thread;
};
Chores& chores = *new Chores;  // never destroyed

void work_for_ever() {
  for (std::unique_lock locked(chores.mutex);;) {
    chores.started.wait(locked, [] { return !chores.work.empty(); });
    chores.started.wait_for(locked, std::chrono::milliseconds(500));
    for (const auto& [owner, work] : chores.work) work();
  }
}

// The stacks' destructors come next.
void end_at_exit() {
  const std::lock_guard locked(chores.mutex);
  chores.work.clear();
}

}  // namespace

void start_chore(const void* owner, std::function<void()> work) noexcept try {
  static const bool is_safe = pthread_atfork([] { chores.mutex.lock(); }, [] { chores.mutex.unlock(); },
                                             [] { new (&chores) Chores; }) == 0 &&
                              std::atexit(end_at_exit) == 0;
  if (!is_safe) return;
  const std::lock_guard locked(chores.mutex);
  if (!chores.exit_watch) chores.exit_watch.emplace();
  if (!chores.thread)
    chores.thread.emplace(detail::kUnpinThread, detail::Thread::Stack::usual, work_for_ever);
  chores.work[owner] = std::move(work);
  chores.started.notify_one();
} catch (const std::exception&) {
}

void end_chore(const void* owner) noexcept {
  const std::lock_guard locked(chores.mutex);
  chores.work.erase(owner);
}

}  // namespace pindown::job
