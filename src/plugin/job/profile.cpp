#include "plugin/job/profile.hpp"

#include <execinfo.h>
#include <fnmatch.h>
#include <link.h>
#include <pindown/pindown.h>
#include <pthread.h>
#include <sys/stat.h>

#include <climits>
#include <map>
#include <mutex>
#include <span>

#include "plugin/fork_safety.h"

namespace pindown::job::profile {
namespace {

struct Site {
  uint64_t count = 0;
  uint64_t bytes = 0;
  uint64_t largest = 0;
  uint64_t nanoseconds = 0;
  std::array<uint64_t, PINDOWN_END_NOT_KEPT + 1> ends{};  // by cause
};
// A file, and an offset from where it is loaded. Both are empty for a stack's own thread.
using Place = std::pair<std::string, uintptr_t>;

struct State {
  std::mutex mutex;
  std::map<Place, Site> sites;
  std::map<uintptr_t, Site*> makers;  // of the registrations that have not ended
};
State& state = *new State;  // never destroyed

// The first backtrace loads the unwinder, which must not happen under a stack's locks.
const bool is_wanted = [] {
  void* frame = nullptr;
  return is_switched_on("PINDOWN_PROFILE") && backtrace(&frame, 1) >= 0 &&
         pthread_atfork(nullptr, nullptr, [] { new (&state) State; }) == 0;
}();

bool is_part_of_a_stack(const char* path) {
  constexpr std::array kNames{"libpindown*", "libuc[cpstm][-._]*", "mca_*",      "libmca_*",   "libopen-*",
                              "libmpi*",     "liboshmem*",         "libfabric*", "lib*-fi.so", "libibverbs*",
                              "libc[-.]*",   "libpthread*",        "libstdc++*", "ld-*"};
  return std::ranges::any_of(kNames, [&](const char* name) { return fnmatch(name, basename(path), 0) == 0; });
}

// The innermost call that is the program's own.
Place calling_place() {
  struct Search {
    std::array<void*, 128> frames{};
    size_t count = 0;  // of those further in than the best so far
    const char* file = nullptr;
    uintptr_t offset = 0;
  } search;
  search.count = backtrace(search.frames.data(), search.frames.size());
  const auto look_in = [](dl_phdr_info* object, size_t /*size*/, void* data) {
    Search& found = *static_cast<Search*>(data);
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
      for (size_t i = 0; i < found.count; ++i) {
        const uintptr_t offset = reinterpret_cast<uintptr_t>(found.frames[i]) - 1 - object->dlpi_addr;
        if (offset - segment.p_vaddr >= segment.p_memsz) continue;
        if (is_part_of_a_stack(object->dlpi_name)) return 0;
        found.count = i;
        found.file = object->dlpi_name;
        found.offset = offset;
      }
    }
    return 0;
  };
  dl_iterate_phdr(look_in, &search);
  if (search.file == nullptr) return {};
  return {search.file[0] != '\0' ? search.file : "/proc/thread-self/exe", search.offset};
}

}  // namespace

void note_registration(uintptr_t address, uint64_t bytes, uint64_t nanoseconds) noexcept try {
  if (!is_wanted) return;
  const Place place = calling_place();
  const std::lock_guard locked(state.mutex);
  Site& site = state.sites[place];
  ++site.count;
  site.bytes += bytes;
  site.largest = std::max(site.largest, bytes);
  site.nanoseconds += nanoseconds;
  state.makers[detail::pages_of(address, 1).begin] = &site;
} catch (const std::bad_alloc&) {
  // The profile lacks this one.
}

void note_end(uintptr_t address, unsigned cause) noexcept {
  if (!is_wanted) return;
  const std::lock_guard locked(state.mutex);
  if (const auto maker = state.makers.extract(detail::pages_of(address, 1).begin))
    ++maker.mapped()->ends[cause];
}

void note_change(detail::Range pages) noexcept {
  if (!is_wanted) return;
  std::unique_lock locked(state.mutex);
  const auto above = state.makers.upper_bound(pages.begin);
  if (above == state.makers.begin()) return;
  const uintptr_t address = std::prev(above)->first;
  locked.unlock();
  note_end(address, PINDOWN_END_CHANGED);
}

JsonText call_sites() {
  constexpr size_t kMostSites = 10;
  if (!is_wanted) return nullptr;
  std::unique_lock locked(state.mutex);
  std::vector<std::pair<Place, Site>> sites(state.sites.begin(), state.sites.end());
  locked.unlock();
  std::ranges::sort(sites, std::greater(), [](const auto& one) { return one.second.nanoseconds; });
  std::vector<JsonText> rows;
  for (const auto& [place, site] : std::span(sites).first(std::min(sites.size(), kMostSites))) {
    std::array<char, PATH_MAX> path{};
    struct stat status {};
    const bool is_there =
        realpath(place.first.c_str(), path.data()) != nullptr && stat(path.data(), &status) == 0;
    rows.push_back(JsonText::object({{"file", is_there ? path.data() : place.first},
                                     {"modified", status.st_mtime},
                                     {"offset", place.second},
                                     {"count", site.count},
                                     {"bytes", site.bytes},
                                     {"largest", site.largest},
                                     {"seconds", static_cast<double>(site.nanoseconds) / 1e9},
                                     {"changed", site.ends[PINDOWN_END_CHANGED]},
                                     {"evicted", site.ends[PINDOWN_END_EVICTED]},
                                     {"merged", site.ends[PINDOWN_END_MERGED]},
                                     {"not_kept", site.ends[PINDOWN_END_NOT_KEPT]}}));
  }
  return JsonText::array(rows);
}

}  // namespace pindown::job::profile
