#include "notify/maps/mappings.hpp"

#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/statfs.h>

#include <charconv>
#include <cstring>

namespace pindown::detail {
namespace {

using Result = MappingFinder::Result;

// The process's own list is empty once main has ended.
constexpr const char* kListPath = "/proc/thread-self/maps";

// The argument of PROCMAP_QUERY (Linux 6.11), which older headers lack.
struct MapQuery {
  uint64_t size, flags, address;
  uint64_t begin, end, permissions, page_size, offset, inode;
  uint32_t major, minor, name_size, build_id_size;
  uint64_t name, build_id;
};
constexpr unsigned long kMapQuery = _IOWR('f', 17, MapQuery);
constexpr uint64_t kProtection = PROT_READ | PROT_WRITE | PROT_EXEC;  // its bits are the same
constexpr uint64_t kIsShared = 0x08;

// Calls `visit` with the start of each line until it returns false. False if there was nothing to read.
template <typename Visit>
bool for_each_line(const Descriptor& file, Visit visit) {
  std::array<char, 1024> block{};  // small, because the kernel formats as much as is asked for
  std::array<char, 160> line{};    // enough of a path to classify it
  size_t used = 0;
  for (long offset = 0, fd = file.get();;) {
    const long got = raw_syscall(SYS_pread64, fd, block.data(), block.size(), offset);
    if (got <= 0) return got == 0 && offset != 0;
    offset += got;
    for (const char letter : std::string_view(block.data(), got)) {
      if (letter == '\n') {
        if (!visit(std::string_view(line.data(), std::exchange(used, 0)))) return true;
      } else if (used < line.size()) {
        line[used++] = letter;
      }
    }
  }
}

// hugetlbfs is usually mounted under /dev, by any name. Shared is the safe guess for its files.
std::optional<Mapping> told_from_devices(std::optional<Mapping> mapping) {
  if (!mapping || mapping->backing != Backing::special) return mapping;
  std::array<char, 256> path{};
  const long length = read_file_name(mapping->range, path);
  const std::string_view name(path.data(), std::max(length, 0L));
  if (!name.starts_with("/dev/")) return mapping;
  path[name.rfind('/')] = '\0';
  struct statfs system {};
  if (raw_syscall(SYS_statfs, path.data(), &system) == 0 &&
      static_cast<uint32_t>(system.f_type) == HUGETLBFS_MAGIC) {
    mapping->backing = Backing::shared;
    mapping->in_memory = true;
  }
  return mapping;
}

std::atomic<bool> kernel_has_queries = true;

}  // namespace

size_t max_map_count() noexcept {
  size_t most = 65530;  // the kernel's default
  for_each_line(open_to_read("/proc/sys/vm/max_map_count"), [&](std::string_view line) {
    std::from_chars(line.begin(), line.end(), most);
    return false;
  });
  return most;
}

// A read alone could cost the page a transparent huge page.
bool is_accessible(const Mapping& mapping, uintptr_t page) noexcept {
  if (mapping.protection) return (*mapping.protection & (PROT_READ | PROT_WRITE)) != 0;
  return (mapping.backing == Backing::anonymous && raw_syscall(SYS_madvise, page, 1, kPopulateWrite) == 0) ||
         is_readable(page);
}

bool runs_under_valgrind() noexcept {
  bool found = false;
  Mappings().for_each([&](const Mapping& mapping) {
    if ((*mapping.protection & PROT_EXEC) == 0) return true;
    std::array<char, 512> name{};
    read_file_name(mapping.range, std::span(name).first(name.size() - 1));
    found = std::strstr(name.data(), "/vgpreload_core") != nullptr;
    return !found;
  });
  return found;
}

const Descriptor& Mappings::list() noexcept {
  if (!list_) list_ = open_to_read(kListPath);
  return list_;
}

bool Mappings::read_list(const std::function<bool(const Mapping&)>& visit) noexcept {
  return for_each_line(list(), [&](std::string_view line) {
    const std::optional<Mapping> mapping = parse_maps_line(line);
    return !mapping || visit(*mapping);
  });
}

long Mappings::query(uintptr_t address, Mapping& found) noexcept {
  if (!kernel_has_queries) return -ENOTTY;
  std::array<char, 256> name;
  MapQuery query{};
  query.size = sizeof(query);
  query.address = address;
  query.name = reinterpret_cast<uintptr_t>(name.data());
  query.name_size = name.size();
  const long result = list().ioctl(kMapQuery, &query);
  if (result == -ENOTTY) kernel_has_queries = false;
  if (result != 0) return result;
  const Mapping::File file{uint64_t{query.major} << 32 | query.minor, query.inode};
  const std::string_view text(name.data(), query.name_size > 0 ? query.name_size - 1 : 0);
  found = {{query.begin, query.end},
           classify((query.permissions & kIsShared) != 0, file != Mapping::File(), text),
           static_cast<int>(query.permissions & kProtection),
           file,
           query.offset,
           is_in_memory(text)};
  return 0;
}

Result Mappings::find(Range likely, Mapping& found) noexcept {
  const long result = query(likely.begin, found);
  if (result == -ENOENT) return Result::unmapped;
  if (result == 0)
    return found.backing == Backing::anonymous && found.file == Mapping::File() ? Result::anonymous
                                                                                : Result::known_file;
  return MappingFinder().find(likely, found);
}

std::optional<Mapping> Mappings::search_list(uintptr_t address) noexcept {
  std::optional<Mapping> found;
  for_each([&](const Mapping& mapping) {
    if (mapping.range.begin <= address && address < mapping.range.end) found = mapping;
    return mapping.range.end <= address;
  });
  return found;
}

std::optional<Mapping> Mappings::covering(Range likely) noexcept {
  Mapping found;
  const Result result = find(likely, found);
  if (result == Result::unmapped) return std::nullopt;
  const bool complete = result == Result::anonymous || result == Result::known_file;
  return told_from_devices(complete ? found : search_list(likely.begin));
}

std::optional<Mapping> Mappings::covering_in_full(Range likely) noexcept {
  const std::optional<Mapping> found = covering(likely);
  const bool complete = !found || found->protection;
  return complete ? found : told_from_devices(search_list(likely.begin));
}

Range Mappings::first_unwritable(Range pages) noexcept {
  while (!pages.empty()) {
    const std::optional<Mapping> mapping = covering(pages);
    if (!mapping || (mapping->protection ? (*mapping->protection & PROT_WRITE) == 0
                                         : !is_accessible(*mapping, pages.begin)))
      return pages_of(pages.begin, 1);
    pages.begin = mapping->range.end;
  }
  return {};
}

Range Mappings::segment_at(uintptr_t address) noexcept {
  const Mapping first = covering_in_full(pages_of(address, 1)).value_or(Mapping());
  shmid_ds segment{};
  if (first.backing == Backing::segment && first.range.begin == address && first.offset == 0 &&
      raw_syscall(SYS_shmctl, first.file.inode, IPC_STAT, &segment) == 0 &&
      first.range.size() >= segment.shm_segsz)
    return first.range;
  Range whole;
  const bool listed = for_each([&](const Mapping& mapping) {
    if (mapping.backing == Backing::segment && mapping.range.begin - mapping.offset == address)
      whole = whole.hull(mapping.range);
    return true;
  });
  return listed ? whole : Range{address, UINTPTR_MAX};
}

Range Mappings::anonymous_mapping(Range likely) noexcept {
  Mapping found;
  const Result result = find(likely, found);
  if (result != Result::unknown) return result == Result::anonymous ? found.range : Range();
  found = search_list(likely.begin).value_or(Mapping());
  return found.backing == Backing::anonymous && found.file == Mapping::File() ? found.range : Range();
}

}  // namespace pindown::detail
