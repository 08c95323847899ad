// System calls that bypass libc, and owners of what they return. All of it is safe beneath malloc.
#pragma once

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <utility>

namespace pindown::detail {

// Returns the kernel's own result, a negative errno on failure. Leaves errno alone, and is no
// cancellation point.
template <typename... Arguments>
long raw_syscall(long number, Arguments... arguments) noexcept {
  const std::array<long, 6> word{(long)arguments...};  // pointers and integers alike
#if defined(__x86_64__)
  long result = number;
  // The moves are inside the statement because a call, such as a sanitizer's, clobbers register variables.
  asm volatile("mov %4, %%r10; mov %5, %%r8; mov %6, %%r9; syscall"
               : "+a"(result)
               : "D"(word[0]), "S"(word[1]), "d"(word[2]), "g"(word[3]), "g"(word[4]), "g"(word[5])
               : "rcx", "r8", "r9", "r10", "r11", "memory");
  return result;
#else
  const int saved = errno;
  long result = syscall(number, word[0], word[1], word[2], word[3], word[4], word[5]);
  if (result == -1) result = -errno;
  errno = saved;
  return result;
#endif
}

inline bool is_error(long result) { return result < 0 && result > -4096; }

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(long fd) : fd_(static_cast<int>(fd)) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) raw_syscall(SYS_close, fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

  // Shows whether the program has closed the descriptor, or reused its number.
  using Identity = std::pair<dev_t, ino_t>;
  [[nodiscard]] Identity identity() const noexcept {
    struct stat status {};
    raw_syscall(SYS_fstat, fd_, &status);
    return {status.st_dev, status.st_ino};
  }

  template <typename Argument>
  long ioctl(unsigned long request, Argument argument) const noexcept {
    return raw_syscall(SYS_ioctl, fd_, request, argument);
  }

 private:
  int fd_ = -1;
};

// Zeroed private pages, or null. No hook of ours or of another library runs.
void* map_pages(size_t bytes) noexcept;

// Throws an Error that names the limit which has just refused a mapping of this size.
[[noreturn]] void fail_to_map(size_t bytes);

// Zeroed pages that are zeroed again in a forked child, however the child was made. Throws.
void* map_pages_wiped_on_fork(size_t bytes);
// The same, or null.
void* try_map_pages_wiped_on_fork(size_t bytes) noexcept;

}  // namespace pindown::detail
