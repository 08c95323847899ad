// The kinds of memory that the catalogue of page changes uses. Each change runs in a process that then exits,
// so none cleans up.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>

namespace pindown::check {

inline const size_t kPage = getpagesize();
inline const size_t kSize = size_t{8} * getpagesize();  // of the bytes that a trial judges
inline constexpr int kReadWrite = PROT_READ | PROT_WRITE;
inline constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

// These throw Unsupported if the kernel lacks the call, and another error if it failed.
void must(bool worked, const char* call);
char* mapped(void* result, const char* call);

char* map_anonymous();
char* map_huge_page();
char* attach_segment(char* at, int flags);
// The first whole pages of an initialised array.
char* initialised_data();

struct MappedFile {
  char* at;
  int file;
  size_t size;  // of the mapping. The file is twice as long, unless it has huge pages.
};
// These two have no descriptor.
MappedFile map_shared_anonymous();
MappedFile map_segment();
MappedFile map_memfd();
MappedFile map_sealed_memfd();
MappedFile map_tmpfs_file();
// As MPI leaves a shared window: with no name, and no descriptor.
MappedFile map_window();
MappedFile map_hugetlbfs_file();
// Private, since the kernel refuses to pin a disk's own pages for writing.
MappedFile map_local_file();

}  // namespace pindown::check
