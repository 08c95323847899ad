#include "notify/maps/mapping.hpp"

#include <sys/mman.h>

#include <charconv>

namespace pindown::detail {
namespace {

// Takes the text up to the separator off the line, and the separator with it.
std::string_view next_field(std::string_view& line, char separator = ' ') {
  const std::string_view field = line.substr(0, line.find(separator));
  line.remove_prefix(std::min(line.find_first_not_of(separator, field.size()), line.size()));
  return field;
}

bool parse(std::string_view text, uint64_t& value, int base = 16) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc() && end == text.end();
}

}  // namespace

bool is_anonymous_file(std::string_view name) noexcept {
  return name == "/dev/zero" || name == "/dev/zero (deleted)" || name == "/anon_hugepage (deleted)";
}

bool is_in_memory(std::string_view name) noexcept {
  return is_anonymous_file(name) || name.starts_with("/dev/shm/") || name.starts_with("/memfd:");
}

Backing classify(bool shared, bool has_file, std::string_view name) noexcept {
  if (!has_file) return name.starts_with("[v") ? Backing::special : Backing::anonymous;
  if (is_anonymous_file(name)) return shared ? Backing::shared : Backing::anonymous;
  if (name.starts_with("/SYSV")) return Backing::segment;
  const bool device = name.starts_with("/dev/") && !name.starts_with("/dev/shm/");
  const bool on_file_system = name.starts_with('/') || name.starts_with("[anon_shmem:");
  if (device || !on_file_system || name.starts_with("/sys/")) return Backing::special;
  return shared ? Backing::shared : Backing::private_file;
}

std::optional<Mapping> parse_maps_line(std::string_view line) noexcept {
  Mapping mapping;
  if (!parse(next_field(line, '-'), mapping.range.begin) || !parse(next_field(line), mapping.range.end))
    return std::nullopt;
  const std::string_view permissions = next_field(line);
  uint64_t major = 0;
  uint64_t minor = 0;
  if (mapping.range.empty() || permissions.size() != 4 || !parse(next_field(line), mapping.offset) ||
      !parse(next_field(line, ':'), major) || !parse(next_field(line), minor) ||
      !parse(next_field(line), mapping.file.inode, 10)) {
    return std::nullopt;
  }
  mapping.file.device = major << 32 | minor;
  mapping.protection = (permissions[0] == 'r' ? PROT_READ : 0) | (permissions[1] == 'w' ? PROT_WRITE : 0) |
                       (permissions[2] == 'x' ? PROT_EXEC : 0);
  mapping.backing = classify(permissions[3] != 'p', mapping.file != Mapping::File(), line);
  mapping.in_memory = is_in_memory(line);
  return mapping;
}

}  // namespace pindown::detail
