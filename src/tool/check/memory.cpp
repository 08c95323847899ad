#include "tool/check/memory.hpp"

#include <fcntl.h>
#include <mntent.h>
#include <sys/shm.h>
#include <sys/statfs.h>

#include "tool/check/trial.hpp"

namespace pindown::check {
namespace {

int open_unnamed(const std::string& folder) {
  std::string path = folder + "/pindown-check-XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0) throw Unsupported("cannot make a file in " + folder);
  unlink(path.c_str());
  return file;
}

MappedFile map_file(int file, int flags = MAP_SHARED) {
  must(file >= 0 && ftruncate(file, static_cast<off_t>(2 * kSize)) == 0, "file");
  return {mapped(mmap(nullptr, kSize, kReadWrite, flags, file, 0), "mmap"), file, kSize};
}

}  // namespace

void must(bool worked, const char* call) {
  if (worked) return;
  if (errno == EINVAL || errno == ENOSYS) throw Unsupported(std::string("this kernel refuses the ") + call);
  throw std::system_error(errno, std::generic_category(), call);
}

char* mapped(void* result, const char* call) {
  must(result != MAP_FAILED, call);
  return static_cast<char*>(result);
}

char* map_anonymous() { return mapped(mmap(nullptr, kSize, kReadWrite, kAnonymous, -1, 0), "mmap"); }

char* map_huge_page() {
  void* at = mmap(nullptr, kSize, kReadWrite, kAnonymous | MAP_HUGETLB, -1, 0);
  if (at == MAP_FAILED) throw Unsupported("no huge page is reserved");
  return static_cast<char*>(at);
}

char* attach_segment(char* at, int flags) {
  const int id = shmget(IPC_PRIVATE, kSize, 0600);
  must(id >= 0, "shmget");
  void* attached = shmat(id, at, flags);
  shmctl(id, IPC_RMID, nullptr);
  return mapped(attached, "shmat");
}

char* initialised_data() {
  constexpr size_t kLargestPage = 64 << 10;
  static std::array<char, 9 * kLargestPage> data{1};
  return data.data() + (kPage - reinterpret_cast<uintptr_t>(data.data()) % kPage);
}

MappedFile map_shared_anonymous() {
  return {mapped(mmap(nullptr, kSize, kReadWrite, MAP_SHARED | MAP_ANONYMOUS, -1, 0), "mmap"), -1, kSize};
}

MappedFile map_segment() { return {attach_segment(nullptr, 0), -1, kSize}; }

MappedFile map_memfd() { return map_file(memfd_create("check", 0)); }

MappedFile map_sealed_memfd() {
  constexpr int kFutureWrite = 0x10;
  const MappedFile memfd = map_file(memfd_create("check", MFD_ALLOW_SEALING));
  must(fcntl(memfd.file, F_ADD_SEALS, kFutureWrite) == 0, "seal");
  return memfd;
}

MappedFile map_tmpfs_file() { return map_file(open_unnamed("/dev/shm")); }

MappedFile map_window() {
  MappedFile window = map_tmpfs_file();
  close(std::exchange(window.file, -1));
  return window;
}

MappedFile map_hugetlbfs_file() {
  FILE* mounts = setmntent("/proc/self/mounts", "r");
  while (const mntent* mount = mounts != nullptr ? getmntent(mounts) : nullptr) {
    struct statfs system {};
    if (std::string_view(mount->mnt_type) != "hugetlbfs" || access(mount->mnt_dir, W_OK) != 0 ||
        statfs(mount->mnt_dir, &system) != 0)
      continue;
    const int file = open_unnamed(mount->mnt_dir);
    void* at = mmap(nullptr, system.f_bsize, kReadWrite, MAP_SHARED, file, 0);
    if (at != MAP_FAILED) return {static_cast<char*>(at), file, static_cast<size_t>(system.f_bsize)};
  }
  throw Unsupported("no hugetlbfs here has a free page for this user");
}

MappedFile map_local_file() { return map_file(open_unnamed("/var/tmp"), MAP_PRIVATE); }

}  // namespace pindown::check
