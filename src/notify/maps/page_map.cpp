#include "notify/maps/page_map.hpp"

#include <sys/ioctl.h>

namespace pindown::detail {
namespace {

// The bits of an entry in /proc/PID/pagemap.
constexpr uint64_t kPresent = uint64_t{1} << 63;
constexpr uint64_t kSwapped = uint64_t{1} << 62;
constexpr uint64_t kOfAFile = uint64_t{1} << 61;
constexpr uint64_t kExclusive = uint64_t{1} << 56;

bool is_written(uint64_t entry) { return (entry & (kPresent | kSwapped)) != 0 && (entry & kOfAFile) == 0; }

// The argument of PAGEMAP_SCAN (Linux 6.7), which older headers lack.
constexpr uint64_t kIsPresent = 8;
struct PageScan {  // it looks for one absent page
  uint64_t size, flags, begin, end, walk_end, runs, most_runs = 1, most_pages = 1;
  uint64_t inverted = kIsPresent, required = kIsPresent, any_of = 0, returned = kIsPresent;
};
constexpr unsigned long kPageScan = _IOWR('f', 16, PageScan);

std::atomic<bool> kernel_has_scans = true;

}  // namespace

bool PageMap::open() noexcept {
  if (file_.get() < 0) file_ = open_to_read("/proc/thread-self/pagemap");
  return static_cast<bool>(file_);
}

uintptr_t PageMap::find(Range pages, bool (*is_wanted)(uint64_t entry)) const noexcept {
  std::array<uint64_t, 256> entries;  // few, for a fiber's stack
  for (const int file = file_.get(); !pages.empty();) {
    const size_t count = std::min(entries.size(), pages.size() / page_size());
    const size_t offset = pages.begin / page_size() * sizeof(uint64_t);
    if (raw_syscall(SYS_pread64, file, entries.data(), count * sizeof(uint64_t), offset) !=
        static_cast<long>(count * sizeof(uint64_t)))
      break;
    const size_t passed = std::find_if(entries.begin(), entries.begin() + count, is_wanted) - entries.begin();
    pages.begin += passed * page_size();
    if (passed != count) break;
  }
  return pages.begin;
}

// A scan takes a quarter of the time of a read.
bool PageMap::all_present(Range pages) const noexcept {
  if (kernel_has_scans) {
    std::array<uint64_t, 3> absent_run{};
    PageScan scan{sizeof(scan), 0, pages.begin, pages.end, 0, reinterpret_cast<uintptr_t>(absent_run.data())};
    const long absent_runs = file_.ioctl(kPageScan, &scan);
    if (absent_runs != -ENOTTY) return absent_runs == 0;
    kernel_has_scans = false;
  }
  return find(pages, [](uint64_t entry) { return (entry & kPresent) == 0; }) == pages.end;
}

uintptr_t PageMap::first_shared(Range pages) const noexcept {
  return find(pages, [](uint64_t entry) {
    return (entry & kPresent) != 0 && (entry & (kOfAFile | kExclusive)) != kExclusive;
  });
}

Range PageMap::first_written(Range pages) const noexcept {
  pages.begin = find(pages, is_written);
  const uintptr_t end = find(pages, [](uint64_t entry) { return !is_written(entry); });
  return {pages.begin, end != pages.begin ? end : pages.end};
}

}  // namespace pindown::detail
