#include "notify/shared/second_mapping.hpp"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/statfs.h>

#include <climits>
#include <memory>

#include "notify/maps/programs_descriptors.hpp"

namespace pindown::detail {
namespace {

using Path = std::array<char, PATH_MAX>;

// It cannot copy a private mapping, or one of hugetlb pages.
SecondMapping copy_mapping(Range part) {
  const long target = map_apart(part.size(), PROT_NONE);
  if (is_error(target)) return {};
  if (raw_syscall(SYS_mremap, part.begin, 0, part.size(), MREMAP_MAYMOVE | MREMAP_FIXED, target) == target)
    return {pages_of(target, part.size()), pages_of(target, part.size())};
  raw_syscall(SYS_munmap, target, part.size());
  return {};
}

// For a new mapping that should have the same file, from this offset on. Only the kernel's own account of the
// two can show that, since overlays and subvolumes give a file several identities.
SecondMapping if_of_same_file(long made, uint64_t offset, const Mapping& mapping, Range part, size_t bytes) {
  if (is_error(made)) return {};
  const std::optional<Mapping> found = Mappings().covering_in_full(pages_of(made, 1));
  const Range whole = bytes == 0 && found ? found->range : pages_of(made, bytes);
  const Range there =
      pages_of(made + (mapping.offset - offset) + (part.begin - mapping.range.begin), part.size());
  if (found && found->file == mapping.file && whole.contains(there)) return {whole, there};
  raw_syscall(SYS_munmap, whole.begin, whole.size());
  return {};
}

SecondMapping map_file(int file, const Mapping& mapping, Range part) {
  struct statfs system {};
  raw_syscall(SYS_fstatfs, file, &system);
  const size_t unit = static_cast<uint32_t>(system.f_type) == HUGETLBFS_MAGIC ? system.f_bsize : page_size();
  const uint64_t first = mapping.offset + (part.begin - mapping.range.begin);
  const uint64_t offset = first / unit * unit;
  const size_t bytes = (first + part.size() + unit - 1) / unit * unit - offset;
  const int flags = MAP_NORESERVE | (mapping.backing == Backing::private_file ? MAP_PRIVATE : MAP_SHARED);
  const long made = raw_syscall(SYS_mmap, address_apart(bytes + unit), bytes, PROT_NONE, flags, file, offset);
  return if_of_same_file(made, offset, mapping, part, bytes);
}

SecondMapping map_path(const char* path, const Mapping& mapping, Range part) {
  const Descriptor file(raw_syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file ? map_file(file.get(), mapping, part) : SecondMapping();
}

// A mapping of the program's own open file would keep an flock alive, so the file is opened anew if it may
// be.
SecondMapping map_by_descriptor_or_name(const Mapping& mapping, Range part) {
  const std::unique_ptr<Path> name(new (std::nothrow) Path());
  if (!name || read_file_name(mapping.range, std::span(*name).first(name->size() - 1)) <= 0) return {};
  if (const int locked = descriptor_with_record_lock(name->data(), mapping.file); locked >= 0)
    return map_file(locked, mapping, part);
  SecondMapping mapped = map_path(name->data(), mapping, part);
  if (!mapped.whole.empty()) return mapped;
  for_each_descriptor([&](int file) {
    const auto path = path_of_descriptor(file);
    if (leads_to(path.data(), name->data())) mapped = map_path(path.data(), mapping, part);
    return mapped.whole.empty();
  });
  return mapped;
}

}  // namespace

SecondMapping map_again(const Mapping& mapping, Range part) noexcept {
  const SecondMapping copy = mapping.backing != Backing::private_file ? copy_mapping(part) : SecondMapping();
  if (!copy.whole.empty()) return copy;
  if (mapping.backing != Backing::segment) return map_by_descriptor_or_name(mapping, part);
  // A segment's id stands in its mapping in place of an inode.
  return if_of_same_file(raw_syscall(SYS_shmat, mapping.file.inode, 0, SHM_RDONLY), 0, mapping, part, 0);
}

}  // namespace pindown::detail
