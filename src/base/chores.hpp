// Work that must go on while the program computes, such as unpinning what it has freed. One thread does all
// of it, twice a second, and exists only while there is any. At exit it stops before the exit handlers that
// are older than it.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "base/exit_watch.hpp"
#include "base/thread.hpp"

namespace pindown::detail {

// Thread-safe, also within a chore. A forked child has none of its parent's.
class Chores {
 public:
  using Work = void (*)(void* owner);

  // With no memory or no thread to spare, the work is not done.
  static void start(void* owner, Work work) noexcept;
  // It waits for the work, if another thread is doing it.
  static void end(void* owner) noexcept;
  // The next round begins now.
  static void hurry() noexcept;
  // There is no thread in between, as some namespaces demand, unless its work does not end.
  static void pause(bool is_paused) noexcept;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Worker {
    explicit Worker(Chores& chores)
        : thread(kChoresThread, Thread::Stack::usual, [&chores, this] { chores.work_until(has_ended); }) {}
    bool has_ended = false;
    ExitWatch exit_watch;
    Thread thread;
  };

  template <typename Change>
  static void change(Change make) noexcept;
  static void end_at_exit() noexcept;
  void await_rest(Lock& lock, std::chrono::seconds longest) noexcept;
  void work_until(const bool& has_ended) noexcept;
  [[nodiscard]] bool is_on_worker() const noexcept;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<void*, Work> work_;
  std::unique_ptr<Worker> worker_;
  void* running_ = nullptr;  // the owner whose work is being done
  pthread_t runner_{};
  bool is_hurried_ = false;
  bool is_exiting_ = false;
  unsigned pauses_ = 0;
};

}  // namespace pindown::detail
