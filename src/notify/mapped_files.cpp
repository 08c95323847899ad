#include "notify/mapped_files.hpp"

#include <sys/resource.h>
#include <sys/sysmacros.h>

namespace pindown::detail {

Mapping::File regular_file_of(int descriptor) noexcept {
  struct stat status {};
  if (raw_syscall(SYS_fstat, descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return {uint64_t{major(status.st_dev)} << 32 | minor(status.st_dev), status.st_ino};
}

Descriptor open_handle(const char* path) noexcept {
  return Descriptor(raw_syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC));
}

// Only tmpfs and hugetlbfs know of seals. Asking for the file system instead could wait for a server.
void MappedFiles::keep_handle(Range range, int descriptor) noexcept {
  const long seals = raw_syscall(SYS_fcntl, descriptor, F_GET_SEALS);
  const Mapping::File id = seals >= 0 ? regular_file_of(descriptor) : Mapping::File();
  File* file = id != Mapping::File() ? find_or_add(id, range) : nullptr;
  if (file == nullptr) return;
  file->seals = seals;
  if (file->watch >= 0 || file->handle) return;

  file->handle = open_handle(path_of_descriptor(descriptor).data());
  if (file->handle) ++handles_;
  rlimit limit{};
  raw_syscall(SYS_prlimit64, 0, RLIMIT_NOFILE, nullptr, &limit);
  if (static_cast<rlim_t>(file->handle.get()) >= limit.rlim_cur / 2) return end(*file);  // the program's half
  if (handles_ > kMostHandles)
    end(*std::ranges::find_if(files_, [](const File& other) { return static_cast<bool>(other.handle); }));
}

MappedFiles::File* MappedFiles::find_or_add(Mapping::File id, Range range) noexcept {
  File* file = find(id);
  if (file == nullptr) {
    if (files_.size() == kMostFiles || (file = records_.take()) == nullptr) return nullptr;
    file->id = id;
    file->ranges.emplace(pieces_);
    file->seals = 0;
    files_.push_back(*file);
  }
  if (mapped_.add(range) && file->ranges->add(range)) return file;
  if (file->ranges->empty()) end(*file);
  return nullptr;
}

bool MappedFiles::add_watch(const Mapping& mapping, int watch, bool on_disk) noexcept {
  File* file = find_or_add(mapping.file, mapping.range);
  if (file == nullptr) return inotify_.remove(watch), false;
  file->watch = watch;
  file->on_disk = on_disk;
  close_handle(*file);
  return true;
}

bool MappedFiles::follow(const Mapping& mapping) noexcept {
  const File* file = find(mapping.file);
  return file != nullptr && file->watch >= 0 &&
         (!file->on_disk || mapping.backing == Backing::private_file) &&
         find_or_add(mapping.file, mapping.range) != nullptr && followed_.add(mapping.range);
}

// With no memory to split a range it stays whole, which costs only needless invalidations.
void MappedFiles::forget(Range range) noexcept {
  if (!mapped_.overlaps(range)) return;
  mapped_.erase(range);
  followed_.erase(range);
  for (auto next = files_.begin(); next != files_.end();) {
    File& file = *next++;
    file.ranges->erase(range);
    if (file.ranges->empty()) end(file);
  }
}

// A handle cannot carry our mark, so its file must show that the number is still ours.
void MappedFiles::close_handle(File& file) noexcept {
  if (!file.handle) return;
  if (regular_file_of(file.handle.get()) != file.id) file.handle.abandon();
  file.handle = Descriptor();
  --handles_;
}

void MappedFiles::close_handles() noexcept {
  for (File& file : files_) close_handle(file);
}

void MappedFiles::end(File& file) noexcept {
  close_handle(file);
  if (file.watch >= 0) inotify_.remove(std::exchange(file.watch, -1));
  file.ranges.reset();
  files_.erase(files_.iterator_to(file));
  records_.give(&file);
}

MappedFiles::File* MappedFiles::find(Mapping::File id) noexcept {
  const auto found = std::ranges::find(files_, id, &File::id);
  return found != files_.end() ? &*found : nullptr;
}

Range MappedFiles::next_watched(uintptr_t from, std::optional<int> watch) const noexcept {
  Range lowest;
  for (const File& file : files_) {
    if (file.watch < 0 || file.watch != watch.value_or(file.watch)) continue;
    const Range piece = file.ranges->first_overlap({from, UINTPTR_MAX});
    if (!piece.empty() && (lowest.empty() || piece.end < lowest.end)) lowest = piece;
  }
  return lowest;
}

}  // namespace pindown::detail
