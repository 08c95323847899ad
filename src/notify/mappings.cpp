#include "notify/mappings.hpp"

#include <elf.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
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
    if (got <= 0) return offset != 0;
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
    mapping->joinable = true;
  }
  return mapping;
}

size_t max_map_count() {
  size_t most = 65530;  // the kernel's default
  for_each_line(open_to_read("/proc/sys/vm/max_map_count"), [&](std::string_view line) {
    std::from_chars(line.begin(), line.end(), most);
    return false;
  });
  return most;
}

}  // namespace

int Mappings::open() noexcept {
  if (list_.get() >= 0) return 0;
  const long result = raw_syscall(SYS_openat, AT_FDCWD, kListPath, O_RDONLY | O_CLOEXEC);
  list_ = Descriptor(result);
  return result < 0 ? static_cast<int>(-result) : 0;
}

void Mappings::close() noexcept {
  close_descriptor();
  finder_.reset();
}

template <typename Visit>
void Mappings::for_each_mapping(Visit visit) noexcept {
  const auto visit_line = [&](std::string_view line) {
    const std::optional<Mapping> mapping = parse_maps_line(line);
    return !mapping || visit(*mapping);
  };
  // The open list reads as empty once the thread that opened it has ended.
  if (!for_each_line(list_, visit_line)) for_each_line(open_to_read(kListPath), visit_line);
}

long Mappings::query(uintptr_t address, Mapping& found) noexcept {
  if (!can_query_) return -ENOTTY;
  std::array<char, 256> name;
  MapQuery query{};
  query.size = sizeof(query);
  query.address = address;
  query.name = reinterpret_cast<uintptr_t>(name.data());
  query.name_size = name.size();
  const long result = list_.ioctl(kMapQuery, &query);
  can_query_ = result == 0 || result == -ENOENT || result == -ENAMETOOLONG || result == -EBADF;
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
  if (!finder_) finder_.emplace();
  return finder_->find(likely, found);
}

std::optional<Mapping> Mappings::search_list(uintptr_t address) noexcept {
  std::optional<Mapping> found;
  for_each_mapping([&](const Mapping& mapping) {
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

std::optional<Mapping> Mappings::covering_with_file(Range likely) noexcept {
  const std::optional<Mapping> found = covering(likely);
  const bool complete = !found || found->backing == Backing::anonymous || found->file != Mapping::File();
  return complete ? found : told_from_devices(search_list(likely.begin));
}

Range Mappings::segment_at(uintptr_t address) noexcept {
  Range whole;
  for_each_mapping([&](const Mapping& mapping) {
    if (mapping.backing == Backing::segment && mapping.range.begin - mapping.offset == address)
      whole = whole.hull(mapping.range);
    return true;
  });
  return whole;
}

Range Mappings::anonymous_mapping(Range likely) noexcept {
  Mapping found;
  const Result result = find(likely, found);
  if (result != Result::unknown) return result == Result::anonymous ? found.range : Range();
  found = search_list(likely.begin).value_or(Mapping());
  return found.backing == Backing::anonymous && found.file == Mapping::File() ? found.range : Range();
}

// The loader maps an object's ELF header and its code, both privately and read-only.
bool Mappings::is_of_loaded_object(const Mapping& mapping) noexcept {
  if (mapping.backing != Backing::private_file || mapping.file == last_plain_file_) return false;
  bool header = false;
  bool code = false;
  for_each_mapping([&](const Mapping& other) {
    if (other.file != mapping.file || other.backing != Backing::private_file) return true;
    code = code || other.protection == (PROT_READ | PROT_EXEC);
    std::array<char, SELFMAG> magic{};
    header = header || (other.offset == 0 && copy_if_readable(other.range.begin, magic) &&
                        std::memcmp(magic.data(), ELFMAG, SELFMAG) == 0);
    return !(header && code);
  });
  if (!(header && code)) last_plain_file_ = mapping.file;
  return header && code;
}

bool Mappings::room_for_a_watch() noexcept {
  if (--watches_before_recount_ == 0) {
    size_t count = 0;
    for_each_mapping([&](const Mapping&) { return ++count != 0; });
    const size_t most = max_map_count() / 2;
    const size_t room = most - std::min(count, most);
    crowded_ = room == 0;
    watches_before_recount_ = std::max(room / 2, kLeastWatchesBetweenCounts);
  }
  return !crowded_;
}

}  // namespace pindown::detail
