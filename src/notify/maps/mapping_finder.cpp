#include "notify/maps/mapping_finder.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <charconv>

#include "base/system.hpp"

namespace pindown::detail {
namespace {

// The most whole pages' worth of bytes, up to the limit, that `fits` accepts.
template <typename Fits>
size_t most_that_fits(size_t limit, Fits fits) {
  size_t most = 0;
  size_t step = page_size();
  const auto take_step = [&] { return step <= limit - most && fits(most + step) && (most += step) != 0; };
  while (take_step()) step *= 2;
  while ((step /= 2) >= page_size()) take_step();
  return most;
}

}  // namespace

Range MappingFinder::control() noexcept {
  static std::atomic<uintptr_t> kept;
  if (kept != 0) return pages_of(kept.load(), 1);
  const long page = map_apart(page_size(), PROT_NONE);
  if (is_error(page)) return {};
  const Range made = pages_of(page, 1);
  raw_syscall(SYS_mmap, page, page_size(), PROT_NONE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  const bool works = within_one_mapping(made) && !within_one_mapping({made.begin, made.end + page_size()});
  uintptr_t none = 0;
  if (!works || refused_ || !kept.compare_exchange_strong(none, page))
    raw_syscall(SYS_munmap, page, page_size());
  return kept != 0 ? pages_of(kept.load(), 1) : Range();
}

bool MappingFinder::within_one_mapping(Range range) noexcept {
  // Beyond this the call would shrink the range, and succeed.
  if (range.end > stack_page_) return refused_ = true, false;
  const long result =
      raw_syscall(SYS_mremap, range.begin, range.size(), stack_page_ + page_size() - range.begin);
  const bool within = result == -ENOMEM || result == -EAGAIN;  // the second is for a locked mapping
  refused_ = refused_ || (!within && result != -EFAULT);
  return within;
}

Range MappingFinder::extent(Range known) noexcept {
  known.end += most_that_fits(SIZE_MAX, [&](size_t more) {
    return known.end + more <= stack_page_ && within_one_mapping({known.begin, known.end + more});
  });
  known.begin -= most_that_fits(known.begin, [&](size_t more) {
    return within_one_mapping({known.begin - more, known.end});
  });
  return known;
}

// The process's own folder is empty once main has ended, and a thread's folder under it has no such links.
// It calls nothing in libc, where a program's ThreadSanitizer would take the hooks' shared stacks for a race.
long read_file_name(Range mapping, std::span<char> name) noexcept {
  std::array<char, 80> path{};
  char* end = path.data();
  const auto add = [&](const char* text, uintptr_t number, int base) {
    for (const volatile char* letter = text; *letter != 0; ++letter) *end++ = *letter;
    end = std::to_chars(end, &path.back(), number, base).ptr;
  };
  add("/proc/", raw_syscall(SYS_gettid), 10);
  add("/map_files/", mapping.begin, 16);
  add("-", mapping.end, 16);
  return raw_syscall(SYS_readlinkat, AT_FDCWD, path.data(), name.data(), name.size());
}

MappingFinder::Result MappingFinder::find(Range likely, Mapping& found) noexcept {
  const Range first_page = pages_of(likely.begin, 1);
  if (control().empty() || first_page.end > stack_page_) return Result::unknown;
  refused_ = false;
  if (!within_one_mapping(likely)) {
    refused_ = false;
    if (likely == first_page || !within_one_mapping(likely = first_page)) {
      // Huge pages and devices' mappings cannot grow, so they look like a hole.
      return raw_syscall(SYS_msync, first_page.begin, first_page.size(), MS_ASYNC) == -ENOMEM
                 ? Result::unmapped
                 : Result::other;
    }
  }
  found = Mapping();
  found.range = extent(likely);
  if (refused_ || found.range.end == stack_page_) return Result::unknown;

  std::array<char, 160> link{};
  const long length = read_file_name(found.range, link);
  if (length > 0) {
    // The link does not say whether the mapping is shared. These nearly always are, and it is the safe guess.
    const std::string_view name(link.data(), length);
    found.backing = classify(true, true, name);
    found.in_memory = is_in_memory(name) && name != "/dev/zero";  // that one is private
    return found.in_memory || found.backing >= Backing::segment ? Result::known_file : Result::other;
  }
  // A link is also missing if another thread has just changed the mapping's ends.
  if (length != -ENOENT || read_file_name(control(), link) <= 0 || !within_one_mapping(found.range) ||
      extent(found.range) != found.range) {
    return Result::unknown;
  }
  found.backing = Backing::anonymous;
  return Result::anonymous;
}

}  // namespace pindown::detail
