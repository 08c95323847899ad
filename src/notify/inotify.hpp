// An inotify instance that reports changes to files, and the flag that tells of its events.
//
// An AIO poll of the instance itself would be completed by a worker, too late. An epoll set wakes its own
// pollers at once, so a poll of that completes inside the call that changes the file. The kernel does not
// promise this, so `open` tries it. Without it the flag stays raised, and each look costs system calls.
#pragma once

#include <sys/inotify.h>

#include "base/descriptor.hpp"
#include "notify/aio_poll.hpp"
#include "notify/file_flag.hpp"

namespace pindown::detail {

// A name for the file that a descriptor leads to. It works after the file's last name has gone.
std::array<char, 48> path_of_descriptor(int descriptor) noexcept;

// Only `flag`, `get` and `remove` are thread-safe.
class Inotify {
 public:
  // Does nothing if it is open.
  bool open() noexcept;
  void close() noexcept;
  // For a forked child.
  void close_descriptors() noexcept;

  // Returns the number of the watch, or a negative errno.
  [[nodiscard]] int add(int file) const noexcept;
  void remove(int watch) const noexcept;

  // Hands over every event of a call that has returned, and then lowers the flag if it can. False if the
  // program has taken a descriptor.
  template <typename Visit>
  bool drain(Visit visit) noexcept;

  [[nodiscard]] const FileFlag& flag() const noexcept { return flag_; }
  [[nodiscard]] const Descriptor& descriptor() const noexcept { return instance_; }

 private:
  // Bytes of events, or a negative errno.
  [[nodiscard]] long queued() const noexcept;
  void before_read() noexcept;
  bool lower_flag() noexcept;
  bool flag_is_prompt() noexcept;

  Descriptor instance_;
  Descriptor epoll_;
  AioPoll poll_;
  AioPoll keeper_;  // keeps the instance, and so the flag, alive if the program closes our descriptor
  bool uses_flag_ = false;
  FileFlag flag_;
};

template <typename Visit>
bool Inotify::drain(Visit visit) noexcept {
  constexpr int kMostRounds = 4;  // a file that keeps changing leaves the flag raised
  if (!instance_) return true;
  flag_.raise();
  for (int round = 0; round < kMostRounds; ++round) {
    before_read();
    // An event on a file has no name after it.
    alignas(inotify_event) std::array<char, 64 * sizeof(inotify_event)> events{};
    for (long bytes = events.size(); bytes == static_cast<long>(events.size());) {
      bytes = instance_.read(events.data(), events.size());
      if (bytes < 0 && bytes != -EAGAIN) return false;
      for (long at = 0; at < bytes; at += sizeof(inotify_event))
        visit(*reinterpret_cast<const inotify_event*>(&events[at]));
    }
    if (!uses_flag_ || lower_flag()) break;
  }
  return !uses_flag_ || epoll_.get() >= 0;
}

}  // namespace pindown::detail
