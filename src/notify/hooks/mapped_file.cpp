#include "notify/hooks/mapped_file.hpp"

#include <sys/mman.h>

#include "notify/maps/programs_descriptors.hpp"

namespace pindown::detail {

// An overlay may show one inode in the list of mappings, and another to fstat.
MappedFile::MappedFile(const Mapping& mapping, const char* name, int known) noexcept {
  if (known >= 0) {
    map(known);
    return;
  }
  if (const int locked = known == kMayBeLocked ? descriptor_with_record_lock(name, mapping.file) : -1;
      locked >= 0) {
    if (map(locked) != 0 && !has_same_header(mapping)) unmap();
    return;
  }
  for (const char* path : {name, "/proc/thread-self/exe"}) {
    if (path != name && !leads_to(path, name)) return;
    opened_ = open_to_read(path);
    const uint64_t inode = map(opened_.get());
    if (inode != 0 && ((path == name && inode == mapping.file.inode) || has_same_header(mapping))) return;
    unmap();
  }
}

// It begins with one page, so that mlockall has no more than that to lock.
uint64_t MappedFile::map(int file) noexcept {
  struct stat status {};
  if (raw_syscall(SYS_fstat, file, &status) != 0 || !S_ISREG(status.st_mode)) return 0;
  const auto size = static_cast<size_t>(status.st_size);
  const long page = raw_syscall(SYS_mmap, address_apart(size), 1, PROT_READ, MAP_PRIVATE, file, 0);
  if (is_error(page)) return 0;
  raw_syscall(SYS_munlock, page, 1);
  const long whole = raw_syscall(SYS_mremap, page, 1, size, MREMAP_MAYMOVE);
  if (is_error(whole)) {
    raw_syscall(SYS_munmap, page, 1);
    return 0;
  }
  number_ = file;
  bytes_ = {reinterpret_cast<const uint8_t*>(whole), size};
  return status.st_ino;
}

void MappedFile::unmap() noexcept {
  if (!bytes_.empty()) raw_syscall(SYS_munmap, bytes_.data(), bytes_.size());
  bytes_ = {};
}

// The first bytes have the sizes of the segments, and the build's id.
bool MappedFile::has_same_header(const Mapping& mapping) const noexcept {
  const ElfFile file(bytes_);
  bool same = false;
  file.for_each_executable_segment([&](Code segment, uint64_t offset) {
    const uintptr_t header =
        mapping.range.begin - mapping.offset + offset - segment.address + file.lowest_address();
    std::array<uint8_t, 1024> loaded{};
    same = same || (bytes_.size() >= loaded.size() && copy_if_readable(header, loaded) &&
                    std::ranges::equal(loaded, bytes_.first(loaded.size())));
  });
  return same;
}

}  // namespace pindown::detail
