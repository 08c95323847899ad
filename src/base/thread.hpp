// A thread of the library's own. It blocks every signal but those of its own faults, which a backend's
// runtime may handle. So the program's handlers run where the program expects them. Whoever has one also
// needs an ExitWatch.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <functional>

namespace pindown::detail {

// The names by which ExitWatch tells our threads from the program's.
inline constexpr const char* kReaderThread = "pindown-reader";
inline constexpr const char* kUnpinThread = "pindown-unpin";
inline constexpr const char* kChoresThread = "pindown-chores";
inline constexpr const char* kNotifyThread = "pindown-notify";
inline constexpr const char* kRecycleThread = "pindown-recycle";
inline constexpr const char* kExitThread = "pindown-exit";

class Thread {
 public:
  // A small stack is for a body that runs only our own code. After mlockall, the usual one of 8 MiB would be
  // all that a process may lock.
  enum class Stack : uint8_t { small, usual };

  // Throws.
  Thread(const char* name, Stack stack, std::function<void()> body);
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  // Waits until the kernel no longer counts the thread, which matters to calls such as unshare.
  ~Thread();

 private:
  static void* run(void* self) noexcept;

  const char* name_;
  const std::function<void()> body_;
  pthread_t handle_{};
  pid_t id_ = 0;
};

}  // namespace pindown::detail
