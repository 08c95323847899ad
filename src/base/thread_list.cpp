#include "base/thread_list.hpp"

#include <cstdio>

namespace pindown::detail {

std::optional<ThreadStatus> thread_status(pid_t id) noexcept {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "/proc/self/task/%d/stat", id);
  long result = raw_syscall(SYS_openat, AT_FDCWD, text.data(), O_RDONLY | O_CLOEXEC);
  if (result >= 0) result = Descriptor(result).read(text.data(), text.size());
  if (result == -ENOENT || result == -ESRCH) return ThreadStatus();
  if (result < 0) return std::nullopt;

  // The line begins "id (name) state", and the name may have any letters.
  const std::string_view line(text.data(), result);
  const size_t begin = line.find('(') + 1;
  const size_t end = line.rfind(')');
  if (end == std::string_view::npos || end + 2 >= line.size()) return std::nullopt;
  ThreadStatus status{line[end + 2]};
  line.substr(begin, end - begin).copy(status.name.data(), status.name.size() - 1);
  return status;
}

}  // namespace pindown::detail
