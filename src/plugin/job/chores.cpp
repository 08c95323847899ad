#include "plugin/job/chores.hpp"

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "base/exit_watch.hpp"
#include "base/thread.hpp"
#include "plugin/job/report.hpp"

namespace pindown::job {
namespace {

void work_until(const bool& ended);

struct Worker {
  bool ended = false;
  detail::ExitWatch exit_watch;
  detail::Thread thread{detail::kChoresThread, detail::Thread::Stack::usual, [this] { work_until(ended); }};
};

struct Chores {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<const void*, std::function<void()>> work;
  std::unique_ptr<Worker> worker;  // while there is any
};
Chores& chores = *new Chores;  // never destroyed

void work_until(const bool& ended) {
  std::unique_lock locked(chores.mutex);
  for (unsigned turn = 1;
       !chores.changed.wait_for(locked, std::chrono::milliseconds(500), [&] { return ended; }); ++turn) {
    for (const auto& [owner, work] : chores.work) work();
    if (turn % 2 != 0 || chores.work.empty()) continue;
    locked.unlock();  // the file may be slow
    publish(Occasion::news);
    locked.lock();
  }
}

// The stacks' destructors come next.
void end_at_exit() {
  const std::lock_guard locked(chores.mutex);
  chores.work.clear();
}

}  // namespace

void start_chore(const void* owner, std::function<void()> work) noexcept try {
  static const bool is_safe =
      pthread_atfork(nullptr, nullptr, [] { new (&chores) Chores; }) == 0 && std::atexit(end_at_exit) == 0;
  if (!is_safe) return;
  const std::lock_guard locked(chores.mutex);
  if (!chores.worker) chores.worker = std::make_unique<Worker>();
  chores.work[owner] = std::move(work);
} catch (const std::exception&) {
}

void end_chore(const void* owner) noexcept {
  std::unique_lock locked(chores.mutex);
  chores.work.erase(owner);
  if (!chores.work.empty()) return;
  std::unique_ptr<Worker> ending = std::move(chores.worker);
  if (ending) ending->ended = true;
  chores.changed.notify_all();
  locked.unlock();
  if (!ending) return;
  ending.reset();
  publish(Occasion::rest);
}

}  // namespace pindown::job
