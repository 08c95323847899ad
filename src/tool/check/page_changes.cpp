#include "tool/check/page_changes.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/shm.h>
#include <sys/uio.h>

#include <atomic>
#include <thread>
#include <vector>

#include "base/descriptor.hpp"
#include "tool/check/child.hpp"
#include "tool/check/memory.hpp"
#include "tool/check/raw_calls.hpp"

namespace pindown::check {
namespace {

constexpr long kPidfdOpenNumber = 434;  // on every architecture

constexpr int kDontNeedLocked = 24, kGuardInstall = 102, kGuardRemove = 103;

// Fills a hole. No hook sees it, so it gives a cache no second chance to notice.
bool try_refill(char* at, size_t length) {
  return detail::raw_syscall(SYS_mmap, at, length, kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE, -1, 0) ==
         reinterpret_cast<long>(at);
}
void refill(char* at, size_t length = kSize) {
  if (!try_refill(at, length)) throw std::runtime_error("the address was not free again");
}

void must_raw(long result, const char* call) {
  errno = static_cast<int>(-result);
  must(!detail::is_error(result), call);
}

void around(Trial& trial, char* at, const std::function<void()>& change) {
  trial.prime(at, kSize);
  change();
  trial.judge(at, kSize);
}

template <void (*change)(char* at), char* (*make)() = map_anonymous>
void on_anonymous(Trial& trial) {
  char* at = make();
  around(trial, at, [at] { change(at); });
}

template <MappedFile (*make)(), void (*change)(const MappedFile&)>
void on_file(Trial& trial) {
  const MappedFile mapping = make();
  around(trial, mapping.at, [&] { change(mapping); });
}

void unmap(char* at) { must(munmap(at, kSize) == 0, "munmap"); }
void unmap_raw(char* at) { inline_syscall(SYS_munmap, at, kSize); }
void unmap_generated(char* at) { generated_syscall(SYS_munmap, at, kSize); }

template <void (*remove)(char*)>
void remove_and_refill(char* at) {
  remove(at);
  refill(at);
}

void unmap_middle(char* at) {
  must(munmap(at + 3 * kPage, kPage) == 0, "munmap");
  refill(at + 3 * kPage, kPage);
}

void map_over(char* at) { mapped(mmap(at, kSize, kReadWrite, kAnonymous | MAP_FIXED, -1, 0), "mmap"); }

void move(char* from, char* to, int flags = 0) {
  mapped(mremap(from, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to), "mremap");
}
void move_away(char* at) { move(at, map_anonymous()); }
void move_onto(char* at) { move(map_anonymous(), at); }
void move_and_leave_mapped(char* at) { move(at, map_anonymous(), detail::kRemapWithoutUnmap); }

void shrink_by_mremap(char* at) {
  mapped(mremap(at, kSize, kPage, 0), "mremap");
  refill(at + kPage, kSize - kPage);
}

template <int... advice>
void advise(char* at) {
  (must(madvise(at, kSize, advice) == 0, "advice"), ...);
}
template <int... advice>
void advise_raw(char* at) {
  (must_raw(inline_syscall(SYS_madvise, at, kSize, advice), "advice"), ...);
}
void discard_generated(char* at) { generated_syscall(SYS_madvise, at, kSize, MADV_DONTNEED); }

// Since Linux 6.13 a process may give itself any advice in this way.
template <int... advice>
void advise_by_pidfd(char* at) {
  using Call = ssize_t(int, const iovec*, size_t, int, unsigned);
  auto* call = reinterpret_cast<Call*>(dlsym(RTLD_DEFAULT, "process_madvise"));
  if (call == nullptr) throw Unsupported("this libc has no process_madvise");
  const detail::Descriptor self(syscall(kPidfdOpenNumber, getpid(), 0));
  must(static_cast<bool>(self), "pidfd_open");
  const iovec range{at, kSize};
  (must(call(self.get(), &range, 1, advice, 0) >= 0, "advice by pidfd"), ...);
}

void protect_and_unprotect(char* at) {
  must(mprotect(at, kSize, PROT_READ) == 0 && mprotect(at, kSize, kReadWrite) == 0, "mprotect");
}

void attach_over(char* at) { attach_segment(at, SHM_REMAP); }

void attach_over_raw(char* at) {
  const int id = shmget(IPC_PRIVATE, kSize, 0600);
  must(id >= 0, "shmget");
  const long attached = inline_syscall(SYS_shmat, id, at, SHM_REMAP);
  shmctl(id, IPC_RMID, nullptr);
  must_raw(attached, "shmat");
}

void detach_segment(Trial& trial) {
  char* at = attach_segment(nullptr, 0);
  around(trial, at, [at] {
    must(shmdt(at) == 0, "shmdt");
    attach_segment(at, 0);
  });
}

void discard_data(Trial& trial) {
  char* at = initialised_data();
  around(trial, at, [at] { advise<MADV_DONTNEED>(at); });
}

void punch_hole(const MappedFile& mapping) {
  must(fallocate(mapping.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                 static_cast<off_t>(mapping.size)) == 0,
       "fallocate");
}

void truncate_and_regrow(const MappedFile& mapping) {
  must(ftruncate(mapping.file, 0) == 0 && ftruncate(mapping.file, static_cast<off_t>(mapping.size)) == 0,
       "ftruncate");
}

void remove_pages(const MappedFile& mapping) { advise<MADV_REMOVE>(mapping.at); }

void remap_pages(const MappedFile& mapping) {
  must(remap_file_pages(mapping.at, kSize, 0, kSize / kPage, 0) == 0, "remap_file_pages");
}

void remap_pages_raw(const MappedFile& mapping) {
  must_raw(inline_syscall(SYS_remap_file_pages, mapping.at, kSize, 0, kSize / kPage, 0), "remap_file_pages");
}

// The code is there before the memory is cached, as a compiler's would be.
template <void (*change)(Trial&)>
void with_generated_code(Trial& trial) {
  generated_syscall(SYS_getpid);
  change(trial);
}

template <void (*change)(const MappedFile&)>
void elsewhere(const MappedFile& mapping) {
  ask_child([&] { return change(mapping), std::string("done"); });
}

// The child lives until the trial's process exits, so that the pages stay shared if the kernel shares them.
void fork_and_stay(char* /*at*/) {
  std::array<int, 2> ends{};
  must(pipe(ends.data()) == 0, "pipe");
  const pid_t child = fork();
  must(child >= 0, "fork");
  if (child != 0) return;
  close(ends[1]);
  char byte = 0;
  _exit(static_cast<int>(read(ends[0], &byte, 1)));
}

void shrink_heap(Trial& trial) {
  for (int tries = 0; tries < 10; ++tries) {
    const auto grown = static_cast<intptr_t>(kSize + kPage);
    char* start = mapped(sbrk(grown), "sbrk");
    char* at = start + (kPage - reinterpret_cast<uintptr_t>(start) % kPage);
    trial.prime(at, kSize);
    if (sbrk(0) != start + grown) continue;  // malloc has moved the break meanwhile
    mapped(sbrk(-grown), "sbrk");
    mapped(sbrk(grown), "sbrk");
    return trial.judge(at, kSize);
  }
  throw Unsupported("the allocator keeps moving the break");
}

void free_large_block(Trial& trial) {
  constexpr size_t kLarge = size_t{300} << 20;  // beyond what glibc keeps and AddressSanitizer holds back
  std::unique_ptr<char, void (*)(void*)> block(nullptr, std::free);
  for (const auto step : {&Trial::prime, &Trial::judge, &Trial::judge}) {
    block.reset();
    block.reset(static_cast<char*>(std::malloc(kLarge)));
    must(block != nullptr, "malloc");
    (trial.*step)(block.get(), kSize);
  }
}

template <void (*remove)(char*)>
void race(Trial& trial) {
  constexpr int kRounds = 300;
  char* at = map_anonymous();
  std::atomic<int> asked = 0;
  std::atomic<int> done = 0;
  const std::jthread remover([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (asked == done) {
        std::this_thread::yield();
      } else {
        remove(at);
        ++done;
      }
    }
  });
  trial.prime(at, kSize);
  while (asked < kRounds) {
    ++asked;
    for (int tries = 1; !try_refill(at, kSize); ++tries) {
      if (tries % 1024 == 0) std::this_thread::yield();
    }
    trial.judge(at, kSize);
    while (done != asked) std::this_thread::yield();
    trial.judge(at, kSize);
  }
}

using enum PageChange::Traits;

// After these changes, an older kernel copies a pinned page at the next write.
unsigned harmless_from(const char* release) {
  return detail::kernel_is_before(release) ? kNoEvent : kHarmless;
}

std::vector<PageChange> catalogue() {
  return {
      {"munmap", 0, on_anonymous<remove_and_refill<unmap>>},
      {"munmap_middle", 0, on_anonymous<unmap_middle>},
      {"munmap_raw", 0, on_anonymous<remove_and_refill<unmap_raw>>},
      {"munmap_generated", kGenerated, with_generated_code<on_anonymous<remove_and_refill<unmap_generated>>>},
      {"map_fixed", 0, on_anonymous<map_over>},
      {"mremap_away", 0, on_anonymous<remove_and_refill<move_away>>},
      {"mremap_onto", 0, on_anonymous<move_onto>},
      {"mremap_shrink", 0, on_anonymous<shrink_by_mremap>},
      {"mremap_dontunmap", 0, on_anonymous<move_and_leave_mapped>},
      {"madv_dontneed", kDiscard, on_anonymous<advise<MADV_DONTNEED>>},
      {"madv_dontneed_raw", kDiscard, on_anonymous<advise_raw<MADV_DONTNEED>>},
      {"madv_dontneed_generated", kDiscard | kGenerated,
       with_generated_code<on_anonymous<discard_generated>>},
      {"madv_dontneed_locked", kDiscard, on_anonymous<advise<kDontNeedLocked>>},
      {"madv_free", kDiscard | kHarmless, on_anonymous<advise<MADV_FREE, detail::kPageOut>>},
      {"madv_guard_install", kNoEvent, on_anonymous<advise<kGuardInstall, kGuardRemove>>},
      {"madv_guard_install_raw", kNoEvent, on_anonymous<advise_raw<kGuardInstall, kGuardRemove>>},
      {"madv_remove", kShared, on_file<map_memfd, remove_pages>},
      {"madv_remove_elsewhere", kShared, on_file<map_memfd, elsewhere<remove_pages>>},
      {"shared_anonymous_remove", kShared, on_file<map_shared_anonymous, elsewhere<remove_pages>>},
      {"process_madvise", kDiscard, on_anonymous<advise_by_pidfd<MADV_DONTNEED>>},
      {"process_madvise_guard", kNoEvent, on_anonymous<advise_by_pidfd<kGuardInstall, kGuardRemove>>},
      {"brk_shrink", 0, shrink_heap},
      {"free_large_block", 0, free_large_block},
      {"shmdt", kShared | kUnarmable, detach_segment},
      {"segment_remove", kShared | kUnarmable, on_file<map_segment, elsewhere<remove_pages>>},
      {"shmat_remap", kNoEvent | kLeavesASegment, on_anonymous<attach_over>},
      {"shmat_remap_raw", kNoEvent | kLeavesASegment, on_anonymous<attach_over_raw>},
      {"hole_punch", kShared, on_file<map_memfd, punch_hole>},
      {"truncate", kShared, on_file<map_memfd, truncate_and_regrow>},
      {"remap_file_pages", kShared, on_file<map_tmpfs_file, remap_pages>},
      {"remap_file_pages_raw", kShared, on_file<map_tmpfs_file, remap_pages_raw>},
      {"sealed_memfd_truncate", kShared, on_file<map_sealed_memfd, elsewhere<truncate_and_regrow>>},
      {"tmpfs_truncate", kShared, on_file<map_tmpfs_file, elsewhere<truncate_and_regrow>>},
      {"tmpfs_hole_punch", kShared, on_file<map_tmpfs_file, elsewhere<punch_hole>>},
      {"window_madv_remove", kShared, on_file<map_window, elsewhere<remove_pages>>},
      {"hugetlbfs_truncate", kShared, on_file<map_hugetlbfs_file, elsewhere<truncate_and_regrow>>},
      {"hugetlbfs_hole_punch", kShared, on_file<map_hugetlbfs_file, elsewhere<punch_hole>>},
      {"local_file_truncate", kShared | kUnarmable, on_file<map_local_file, elsewhere<truncate_and_regrow>>},
      {"static_data_dontneed", kUnarmable, discard_data},
      {"mprotect_then_write", harmless_from("5.19"), on_anonymous<protect_and_unprotect>},
      {"fork_then_write", harmless_from("5.9"), on_anonymous<fork_and_stay>},
      {"hugetlb_fork_then_write", harmless_from("5.12") | kHugetlb,
       on_anonymous<fork_and_stay, map_huge_page>},
      {"munmap_race", 0, race<unmap>},
      {"munmap_race_raw", 0, race<unmap_raw>},
      {"munmap_race_generated", kGenerated, with_generated_code<race<unmap_generated>>},
  };
}

}  // namespace

bool PageChange::may_go_unseen_by(pindown_monitor_kind monitor) const {
  return (monitor == PINDOWN_MONITOR_UFFD && is(kNoEvent)) ||
         (monitor == PINDOWN_MONITOR_HOOKS && is(kGenerated));
}

std::span<const PageChange> page_changes() {
  static const std::vector<PageChange> changes = catalogue();
  return changes;
}

}  // namespace pindown::check
