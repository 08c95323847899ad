// The owner of every file descriptor of ours. Safe beneath malloc and in a signal handler.
//
// A program may close descriptors that it did not open, and get their numbers back for files of its own.
// So each of ours carries a mark, and is used or closed only while its number still leads to that mark.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <charconv>

#include "base/system.hpp"

namespace pindown::detail {

// Any thread may call get, even while another assigns.
class Descriptor {
 public:
  Descriptor() = default;
  // Takes over the result of a call that opens a file. A negative one gives an empty object.
  explicit Descriptor(long opened) noexcept {
    const int number = above_standard_streams(static_cast<int>(opened));
    if (number < 0) return;
    state_ = State{number, count_opening(number), raw_syscall(SYS_fcntl, number, F_SETSIG, kMark) == 0};
  }
  // The copy shares its file with the owner of the original, so it gets no mark. Keep it only for a moment.
  static Descriptor copy_of(int original) noexcept {
    Descriptor copy;
    const auto number =
        static_cast<int>(raw_syscall(SYS_fcntl, original, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (number >= 0) copy.state_ = State{number, count_opening(number), false};
    return copy;
  }
  Descriptor(Descriptor&& other) noexcept : state_(other.state_.exchange({})) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    close(state_.exchange(other.state_.exchange({})));
    return *this;
  }
  ~Descriptor() { close(state_); }

  // Whether it was opened. It may have been taken since.
  explicit operator bool() const noexcept { return state_.load().number >= 0; }
  // The number, or -1 if the program has taken it. This makes a system call.
  [[nodiscard]] int get() const noexcept { return number_if_ours(state_); }

  // These give -EBADF once it has been taken.
  template <typename Argument>
  long ioctl(unsigned long request, Argument argument) const noexcept {
    return raw_syscall(SYS_ioctl, get(), request, argument);
  }
  long read(void* bytes, size_t size) const noexcept { return raw_syscall(SYS_read, get(), bytes, size); }
  // Adds one to an eventfd.
  bool notify() const noexcept {
    const uint64_t one = 1;
    return raw_syscall(SYS_write, get(), &one, sizeof(one)) > 0;
  }

 private:
  // The mark is the signal that O_ASYNC would send. We never set that flag, and glibc lets no program use
  // this signal.
  static constexpr int kMark = 32;
  // A taken number may also come back to another file of ours, so we count the openings of each.
  static constexpr int kCounted = 16384;
  static inline std::array<std::atomic<uint16_t>, kCounted> openings;

  struct alignas(8) State {
    int number = -1;
    uint16_t opening = 0;
    uint16_t is_marked = 0;
  };

  static uint16_t count_opening(int number) noexcept { return number < kCounted ? ++openings[number] : 0; }
  // A program that has closed stdout would otherwise print into our file.
  static int above_standard_streams(int number) noexcept {
    if (number < 0 || number > STDERR_FILENO) return number;
    const long moved = raw_syscall(SYS_fcntl, number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (moved < 0) return number;
    raw_syscall(SYS_close, number);
    return static_cast<int>(moved);
  }
  static int number_if_ours(State state) noexcept {
    if (state.number < 0 || (state.number < kCounted && openings[state.number] != state.opening)) return -1;
    return state.is_marked == 0 || raw_syscall(SYS_fcntl, state.number, F_GETSIG) == kMark ? state.number
                                                                                           : -1;
  }
  static void close(State state) noexcept {
    if (const int number = number_if_ours(state); number >= 0) raw_syscall(SYS_close, number);
  }

  std::atomic<State> state_{State{}};
};

// A name for the file that a descriptor leads to. The process's own folder is empty once main has ended.
inline std::array<char, 48> path_of_descriptor(int descriptor) noexcept {
  std::array<char, 48> path{"/proc/thread-self/fd/"};
  std::to_chars(path.data() + std::strlen(path.data()), &path.back(), descriptor);
  return path;
}

// Opens a file for reading. The result is empty on failure, and errno is left alone.
inline Descriptor open_to_read(const char* path) noexcept {
  return Descriptor(raw_syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
}

}  // namespace pindown::detail
