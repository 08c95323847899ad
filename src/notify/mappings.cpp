#include "notify/mappings.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <charconv>
#include <fstream>

#include "base/error.hpp"

namespace pindown::detail {
namespace {

// The argument of PROCMAP_QUERY (Linux 6.11), which older headers lack.
struct MapQuery {
  uint64_t size, flags, address;
  uint64_t begin, end, permissions, page_size, offset, inode;
  uint32_t major, minor, name_size, build_id_size;
  uint64_t name, build_id;
};
constexpr unsigned long kMapQuery = _IOWR('f', 17, MapQuery);
constexpr uint64_t kCoveringOrNext = 0x10;
constexpr uint64_t kReadOrWrite = 0x03;
constexpr uint64_t kShared = 0x08;

// GPU runtimes reserve the addresses of device memory with mappings that allow no access.
Backing classify(bool accessible, bool shared, bool has_file, std::string_view name) {
  if (!accessible) return Backing::special;
  if (!has_file) return name.starts_with("[v") ? Backing::special : Backing::anonymous;
  const bool zero = name == "/dev/zero" || name == "/dev/zero (deleted)";
  if (zero || name == "/anon_hugepage (deleted)") return shared ? Backing::shared : Backing::anonymous;
  const bool device =
      name.starts_with("/dev/") && !name.starts_with("/dev/shm/") && !name.starts_with("/dev/hugepages/");
  const bool on_file_system = name.starts_with('/') || name.starts_with("[anon_shmem:");
  if (device || !on_file_system || name.starts_with("/SYSV") || name.starts_with("/sys/")) {
    return Backing::special;
  }
  return shared ? Backing::shared : Backing::private_file;
}

std::string_view next_field(std::string_view& line) {
  const std::string_view field = line.substr(0, line.find(' '));
  line.remove_prefix(std::min(line.find_first_not_of(' ', field.size()), line.size()));
  return field;
}

bool parse_hex(std::string_view text, uintptr_t& value) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, 16);
  return error == std::errc() && end == text.end();
}

// Calls `visit` with the start of each line until it returns false.
template <typename Visit>
void for_each_line(const Descriptor& file, Visit visit) {
  std::array<char, 1024> block{};  // small, because the kernel formats as much as is asked for
  std::array<char, 160> line{};    // enough of a path to classify it
  size_t used = 0;
  for (long offset = 0;;) {
    const long got = raw_syscall(SYS_pread64, file.get(), block.data(), block.size(), offset);
    if (got <= 0) return;
    offset += got;
    for (const char letter : std::string_view(block.data(), got)) {
      if (letter == '\n') {
        if (!visit(std::string_view(line.data(), std::exchange(used, 0)))) return;
      } else if (used < line.size()) {
        line[used++] = letter;
      }
    }
  }
}

}  // namespace

std::optional<Mapping> parse_maps_line(std::string_view line) noexcept {
  const std::string_view addresses = next_field(line);
  const std::string_view permissions = next_field(line);
  next_field(line);  // offset
  const std::string_view device = next_field(line);
  const std::string_view inode = next_field(line);
  const size_t dash = addresses.find('-');
  Range range;
  if (dash == std::string_view::npos || !parse_hex(addresses.substr(0, dash), range.begin) ||
      !parse_hex(addresses.substr(dash + 1), range.end) || range.empty() || permissions.size() != 4 ||
      inode.empty()) {
    return std::nullopt;
  }
  return Mapping{range, classify(!permissions.starts_with("--"), permissions[3] != 'p',
                                 inode != "0" || device != "00:00", line)};
}

Mappings::Mappings() : maps_(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)) {
  if (!maps_) fail_errno(errno, "cannot open /proc/self/maps (mount /proc)");
  constexpr size_t kKernelDefault = 65530;
  if (!(std::ifstream("/proc/sys/vm/max_map_count") >> max_map_count_)) max_map_count_ = kKernelDefault;
}

std::optional<Mapping> Mappings::at_or_after(uintptr_t address) noexcept {
  if (can_query_) {
    std::array<char, 256> name;
    MapQuery query{};
    query.size = sizeof(query);
    query.flags = kCoveringOrNext;
    query.address = address;
    query.name = reinterpret_cast<uintptr_t>(name.data());
    query.name_size = name.size();
    const long result = maps_.ioctl(kMapQuery, &query);
    if (result == 0) {
      const bool has_file = query.inode != 0 || query.major != 0 || query.minor != 0;
      const std::string_view text(name.data(), query.name_size > 0 ? query.name_size - 1 : 0);
      return Mapping{{query.begin, query.end},
                     classify((query.permissions & kReadOrWrite) != 0, (query.permissions & kShared) != 0,
                              has_file, text)};
    }
    if (result == -ENOENT) return std::nullopt;
    can_query_ = result == -ENAMETOOLONG;
  }
  std::optional<Mapping> found;
  for_each_line(maps_, [&](std::string_view line) {
    found = parse_maps_line(line);
    if (found && found->range.end <= address) found.reset();
    return !found;
  });
  return found;
}

bool Mappings::room_for_a_watch() noexcept {
  if (--watches_before_recount_ == 0) {
    size_t count = 0;
    for_each_line(maps_, [&](std::string_view) { return ++count != 0; });
    const size_t room = max_map_count_ / 2 - std::min(count, max_map_count_ / 2);
    crowded_ = room == 0;
    watches_before_recount_ = std::max(room / 2, kLeastWatchesBetweenCounts);
  }
  return !crowded_;
}

}  // namespace pindown::detail
