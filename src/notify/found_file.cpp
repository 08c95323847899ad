#include "notify/found_file.hpp"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>

#include "base/numbered_entries.hpp"
#include "notify/mapped_files.hpp"
#include "notify/mapping_finder.hpp"

namespace pindown::detail {
namespace {

constexpr long kFutureWriteSeal = 0x10;  // Linux 5.1
constexpr long kSealsAgainstHoles = F_SEAL_WRITE | kFutureWriteSeal;
constexpr long kXfs = 0x58465342;

}  // namespace

FoundFile::FoundFile(const Mapping& mapping, Descriptor kept_handle, long seals) noexcept
    : id_(mapping.file), handle_(std::move(kept_handle)), seals_(seals) {
  const long length = read_file_name(mapping.range, std::span(path_).first(path_.size() - 1));
  name_ = {path_.data(), static_cast<size_t>(std::max(length, 0L))};
  if (!name_.starts_with('/') || is_anonymous_file(name_)) return;
  if (regular_file_of(handle_.get()) != id_) handle_ = open_handle(path_.data());
  if (regular_file_of(handle_.get()) != id_ || (is_memfd() && (seals_ & kSealsAgainstHoles) == 0))
    search_descriptors();
  if (regular_file_of(handle_.get()) == id_) judge(mapping.backing);
}

// It goes by the links' texts, since a look at each file could wait for a server.
void FoundFile::search_descriptors() noexcept {
  const Descriptor folder = open_to_read("/proc/thread-self/fd");
  for_each_numbered_entry(folder, [this](int number) {
    const auto path = path_of_descriptor(number);
    std::array<char, 256> link{};
    const long length = raw_syscall(SYS_readlinkat, AT_FDCWD, path.data(), link.data(), link.size());
    if (length <= 0 || name_.substr(0, link.size()) != std::string_view(link.data(), length)) return true;
    const long seals = raw_syscall(SYS_fcntl, number, F_GET_SEALS);
    Descriptor handle = open_handle(path.data());
    if (regular_file_of(handle.get()) != id_) return true;
    handle_ = std::move(handle);
    seals_ |= std::max(seals, 0L);
    return seals < 0;
  });
}

// A network's other clients change a file with no event, and so does what lies beneath an overlay. On a disk,
// deduplication and direct writes through AIO take a file's pages away with none, but leave a private
// mapping's copies.
void FoundFile::judge(Backing backing) noexcept {
  struct statfs system {};
  raw_syscall(SYS_fstatfs, handle_.get(), &system);
  file_system_ = static_cast<uint32_t>(system.f_type);
  refusal_ = nullptr;
  if (file_system_ == TMPFS_MAGIC || file_system_ == HUGETLBFS_MAGIC) {
    if (is_memfd() && (seals_ & kSealsAgainstHoles) == 0) if_trial_fails_ = &kUnsealedMemfd;
  } else if ((file_system_ == EXT4_SUPER_MAGIC || file_system_ == kXfs) && backing == Backing::private_file) {
    if_trial_fails_ = &kSilentFileSystem;
  } else {
    refusal_ = &kSilentFileSystem;
  }
}

Descriptor FoundFile::make_sibling() const noexcept {
  if (is_memfd()) {
    const unsigned huge = file_system_ == HUGETLBFS_MAGIC ? MFD_HUGETLB : 0;
    return Descriptor(raw_syscall(SYS_memfd_create, "pindown", MFD_CLOEXEC | huge));
  }
  std::array<char, PATH_MAX> folder{};
  name_.copy(folder.data(), name_.rfind('/') + 1);
  Descriptor made(raw_syscall(SYS_openat, AT_FDCWD, folder.data(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  return regular_file_of(made.get()).device == id_.device ? std::move(made) : Descriptor();
}

}  // namespace pindown::detail
