#include "notify/libc_entries.hpp"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>

#include <cstring>
#include <span>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace pindown::detail {
namespace {

constexpr std::array<const char*, kHookCount> kNames{
    "mmap",  "munmap", "mremap",           "madvise",  "process_madvise", "brk",
    "shmat", "shmdt",  "remap_file_pages", "mprotect", "ioctl",           "syscall"};

const LibcEntries& looked_up_at_load = LibcEntries::get();

template <size_t size>
bool file_has(const Descriptor& file, size_t offset, const void* bytes) {
  std::array<char, size> read{};
  return raw_syscall(SYS_pread64, file.get(), read.data(), size, offset) == size &&
         std::memcmp(read.data(), bytes, size) == 0;
}

}  // namespace

const LibcEntries& LibcEntries::get() noexcept {
  static const LibcEntries entries;
  return entries;
}

LibcEntries::LibcEntries() noexcept {
  if (void* libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD)) {
    for (size_t hook = 0; hook < kHookCount; ++hook) functions_[hook] = dlsym(libc, kNames[hook]);
    program_break_ = static_cast<void**>(dlsym(RTLD_DEFAULT, "__curbrk"));
    if (Dl_info object{}; dladdr(functions_[kMmap], &object) != 0) {
      path_ = object.dli_fname;
      base_ = static_cast<const char*>(object.dli_fbase);
    }
  }
  dlerror();  // the program's next one should find nothing
}

const char* LibcEntries::name(size_t hook) noexcept { return kNames[hook]; }

void LibcEntries::check() const {
  if (base_ == nullptr) fail(EOPNOTSUPP, "cannot patch libc: the program does not use " LIBC_SO);
  if (program_break_ == nullptr) fail(EOPNOTSUPP, "cannot patch libc: it has no __curbrk");
  for (size_t hook = 0; hook < kHookCount; ++hook) {
    if (functions_[hook] == nullptr && hook != kProcessMadvise)
      fail(EOPNOTSUPP, "cannot patch libc: it has no ", kNames[hook]);
  }
}

bool LibcEntries::is_patched(size_t hook) const noexcept {
  constexpr size_t kEntryBytes = 16;
  constexpr size_t kHeaderBytes = 1024;  // with the build id, which shows whether the file has been upgraded
  const Descriptor file = open_to_read(path_);
  if (!file_has<kHeaderBytes>(file, 0, base_)) return false;
  const auto& header = *reinterpret_cast<const ElfW(Ehdr)*>(base_);
  const size_t address = static_cast<const char*>(functions_[hook]) - base_;
  for (const auto& segment :
       std::span(reinterpret_cast<const ElfW(Phdr)*>(base_ + header.e_phoff), header.e_phnum)) {
    if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
      return !file_has<kEntryBytes>(file, address - segment.p_vaddr + segment.p_offset, functions_[hook]);
  }
  return false;
}

}  // namespace pindown::detail
