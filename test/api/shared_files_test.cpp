// Shared and file mappings without the module. The catalogue of page changes has each kind of file.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <pindown/monitor.hpp>

#include "check/memory.hpp"
#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

using check::MappedFile;

std::span<char> bytes_of(const MappedFile& mapping) { return {mapping.at, mapping.size}; }

void punch(const MappedFile& mapping) {
  ASSERT_EQ(fallocate(mapping.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(kPage)),
            0);
}

size_t count_descriptors() {
  const std::filesystem::directory_iterator folder("/proc/self/fd");
  return std::distance(begin(folder), end(folder));
}

class SharedFiles : public testing::Test {
 protected:
  bool kept(Bytes bytes, Access access = kWrite) {
    return hits(cache, bytes, access), hits(cache, bytes, access);
  }
  std::string reason() { return cache.stats().uncached_reason; }

  MockBackend mock;
  Cache cache{mock.backend(), {PINDOWN_MONITOR_HYBRID}};
};

TEST_F(SharedFiles, EveryChangeByAnotherProcessIsSeenByTheVeryNextAcquire) {
  RealPins channel;
  Cache real(channel.backend(), {PINDOWN_MONITOR_HYBRID});
  const MappedFile mapping = check::map_tmpfs_file();
  const Pages shared(1, kReadWrite, MAP_SHARED | MAP_ANONYMOUS);
  auto& turn = *new (shared.at()) std::atomic<int>(0);
  constexpr int kTurns = 600;
  const pid_t child = fork();
  for (int mine = child == 0 ? 1 : 0; mine < kTurns; mine += 2) {
    while (turn != mine) sched_yield();
    if (child == 0) {
      punch(mapping);
    } else {
      EXPECT_TRUE(sends_fresh(real, channel, bytes_of(mapping)));
      EXPECT_TRUE(hits(real, bytes_of(mapping)));
    }
    ++turn;
  }
  if (child == 0) _exit(0);
  waitpid(child, nullptr, 0);
}

TEST_F(SharedFiles, HitMakesNoSystemCall) {
  in_child([&] {
    cache.progress();  // which starts a child's hooks
    const MappedFile mapping = check::map_window();
    ASSERT_TRUE(kept(bytes_of(mapping)));
    for (const char* call : {"ioctl", "read", "fcntl", "io_getevents", "epoll_pwait"})
      filter_system_call(call, 0);
    EXPECT_TRUE(hits(cache, bytes_of(mapping)));
    _exit(static_cast<int>(HasFailure()));
  });
}

TEST_F(SharedFiles, WithNoAioEachHitAsksTheKernel) {
  in_child([&] {
    forbid_system_call("io_setup");
    const MappedFile mapping = check::map_tmpfs_file();
    for (int round = 0; round < 3; ++round) {
      EXPECT_FALSE(hits(cache, bytes_of(mapping)));
      EXPECT_TRUE(hits(cache, bytes_of(mapping)));
      punch(mapping);
    }
  });
}

TEST_F(SharedFiles, WithNoInotifyNothingIsKeptAndTheReasonSaysSo) {
  in_child([&] {
    forbid_system_call("inotify_init1", EMFILE);
    EXPECT_FALSE(kept(bytes_of(check::map_tmpfs_file())));
    EXPECT_NE(reason().find("inotify"), std::string::npos);
  });
}

TEST_F(SharedFiles, ChangeEndsOnlyTheRegionsOfItsOwnFile) {
  for (const bool old_kernel : {false, true}) {
    in_child([&] {
      if (old_kernel) forbid_mapping_queries();
      const MappedFile changed = check::map_tmpfs_file();
      const Pages again(2, kReadWrite, MAP_SHARED, changed.file);
      const MappedFile other = check::map_tmpfs_file();
      const Pages own(1);
      for (const std::span<char> bytes : {bytes_of(changed), again.all(), bytes_of(other), own.all()})
        ASSERT_TRUE(kept(bytes));
      punch(changed);
      EXPECT_TRUE(hits(cache, own.all()));
      EXPECT_TRUE(hits(cache, bytes_of(other)));
      EXPECT_FALSE(hits(cache, again.all()));
      EXPECT_FALSE(hits(cache, bytes_of(changed)));
    });
  }
}

TEST_F(SharedFiles, FileThatWasMappedBeforeTheFirstCacheIsFoundByNameOrDescriptor) {
  in_child([&] {
    const std::string name = "/pindown-test-" + std::to_string(getpid());
    const int file = shm_open(name.c_str(), O_RDWR | O_CREAT, 0600);
    ASSERT_EQ(ftruncate(file, static_cast<off_t>(kPage)), 0);
    const Pages named(1, kReadWrite, MAP_SHARED, file);
    close(file);
    const MappedFile open = check::map_tmpfs_file();
    const MappedFile lost = check::map_window();
    EXPECT_TRUE(kept(named.all()));
    shm_unlink(name.c_str());
    EXPECT_TRUE(kept(bytes_of(open)));
    EXPECT_FALSE(kept(bytes_of(lost)));
    EXPECT_NE(reason().find("no file left"), std::string::npos);
  });
}

TEST_F(SharedFiles, MemfdIsKeptIfItsHolesAreReportedOrSealedOut) {
  const MappedFile plain = check::map_memfd();
  if (!kept(bytes_of(plain))) {
    EXPECT_NE(reason().find("no write seal"), std::string::npos);
  }
  punch(plain);
  EXPECT_FALSE(hits(cache, bytes_of(plain)));
  EXPECT_EQ(fcntl(plain.file, F_GET_SEALS), F_SEAL_SEAL) << "a seal was added";
  EXPECT_TRUE(kept(bytes_of(check::map_sealed_memfd())));
}

TEST_F(SharedFiles, LocalFileIsKeptOnlyOnAFileSystemThatReportsChanges) {
  constexpr long kExt4 = 0xef53, kXfs = 0x58465342, kTmpfs = 0x01021994;
  const MappedFile local = check::map_local_file();
  struct statfs system {};
  ASSERT_EQ(fstatfs(local.file, &system), 0);
  Cache hooks(mock.backend(), {PINDOWN_MONITOR_HOOKS});  // no userfaultfd has such a file before Linux 6.7
  hits(hooks, bytes_of(local));
  EXPECT_EQ(hits(hooks, bytes_of(local)),
            system.f_type == kExt4 || system.f_type == kXfs || system.f_type == kTmpfs);
  const Pages shared(1, kReadWrite, MAP_SHARED, local.file);  // a direct write takes its pages with no event
  EXPECT_EQ(hooks.acquire(shared.all(), kRead).kept(), system.f_type == kTmpfs);
}

TEST_F(SharedFiles, ProgramCanMoveAKeptFileAcrossItsParts) {
  for (const MappedFile& mapping : {check::map_local_file(), check::map_tmpfs_file()}) {
    hits(cache, {mapping.at, kPage});
    for (const int protection : {PROT_READ, kReadWrite}) mprotect(mapping.at + kPage, kPage, protection);
    hits(cache, {mapping.at, kPage});
    EXPECT_NE(mremap(mapping.at, mapping.size, 2 * mapping.size, MREMAP_MAYMOVE), MAP_FAILED);
  }
}

TEST_F(SharedFiles, RegionsEndWhenTheProgramClosesOurDescriptors) {
  in_child([&] {
    cache.progress();
    MappedFile mapping = check::map_tmpfs_file();
    ASSERT_TRUE(kept(bytes_of(mapping)));
    const int high = fcntl(mapping.file, F_DUPFD, 500);
    for (int number = mapping.file; number < high; ++number) close(number);
    mapping.file = high;
    for (int round = 0; round < 2; ++round) {
      punch(mapping);
      EXPECT_FALSE(hits(cache, bytes_of(mapping)));
      EXPECT_TRUE(kept(bytes_of(mapping)));
    }
  });
}

TEST_F(SharedFiles, OverflowOfTheEventQueueEndsEveryFilesRegions) {
  const std::array files{check::map_tmpfs_file(), check::map_tmpfs_file(), check::map_tmpfs_file()};
  for (const MappedFile& file : files) ASSERT_TRUE(kept(bytes_of(file)));
  size_t room = 0;
  std::ifstream("/proc/sys/fs/inotify/max_queued_events") >> room;
  for (size_t event = 0; event <= room; ++event) punch(files[event % 2]);  // equal neighbours would merge
  punch(files[2]);
  EXPECT_FALSE(hits(cache, bytes_of(files[2])));
  EXPECT_TRUE(hits(cache, bytes_of(files[2])));
}

TEST_F(SharedFiles, ChangeWakesAPollerThatThenUnpins) {
  const MappedFile mapping = check::map_tmpfs_file();
  const int descriptor = cache.fd();
  ASSERT_TRUE(kept(bytes_of(mapping)));
  cache.progress();
  EXPECT_FALSE(readable(descriptor));
  punch(mapping);
  EXPECT_TRUE(readable(descriptor));
  cache.progress();
  EXPECT_EQ(mock.live(), 0U);
}

TEST_F(SharedFiles, HandlesAreFewAndGoWithTheirMappings) {
  const size_t before = count_descriptors();
  std::vector<MappedFile> windows(100);
  std::ranges::generate(windows, check::map_window);
  EXPECT_EQ(count_descriptors(), before + 64);
  in_child([&] { EXPECT_LE(count_descriptors(), before); });
  for (const MappedFile& window : windows) {
    munmap(window.at + kPage, kPage);
    munmap(window.at, window.size);
  }
  EXPECT_EQ(count_descriptors(), before);
}

TEST_F(SharedFiles, ProgramKeepsItsLockAndAFileThatTookAHandlesNumber) {
  const MappedFile locked = check::map_tmpfs_file();
  ASSERT_EQ(lockf(locked.file, F_LOCK, 0), 0);
  ASSERT_TRUE(kept(bytes_of(locked)));
  munmap(locked.at, locked.size);
  in_child([&] { EXPECT_EQ(lockf(locked.file, F_TEST, 0), -1); });

  const MappedFile mapping = check::map_tmpfs_file();
  int handle = 0;
  while (handle < 100 && (fcntl(handle, F_GETFL) & ~O_LARGEFILE) != O_PATH) ++handle;
  ASSERT_LT(handle, 100);
  ASSERT_EQ(dup2(open("/", O_PATH), handle), handle);
  munmap(mapping.at, mapping.size);
  EXPECT_NE(fcntl(handle, F_GETFD), -1);
}

TEST_F(SharedFiles, MonitorWatchesAFileOnlyForACallerThatProbes) {
  uint64_t counter = 0;
  const pindown_options options = Options{PINDOWN_MONITOR_HYBRID}.plain();
  pindown_monitor* monitor = nullptr;
  ASSERT_EQ(pindown_monitor_create(&counter, &options, &monitor), 0);
  const MappedFile mapping = check::map_tmpfs_file();
  const Pages own(1);
  EXPECT_EQ(pindown_monitor_watch_shared(monitor, own.at(), 1, 1), 0);
  EXPECT_TRUE(refused(pindown_monitor_watch(monitor, mapping.at, 1, 2), EOPNOTSUPP, "shared"));
  EXPECT_EQ(pindown_monitor_watch_shared(monitor, mapping.at, 1, 2), 1);
  EXPECT_TRUE(refused(pindown_monitor_watch(monitor, mapping.at, 1, 3), EOPNOTSUPP, "shared"));
  EXPECT_TRUE(refused(pindown_monitor_watch_shared(monitor, mapping.at, 0, 3), EINVAL, "zero"));

  const uint64_t before = counter;
  punch(mapping);
  EXPECT_EQ(pindown_monitor_probe(monitor, mapping.at, 1), 0);
  EXPECT_NE(counter, before);
  std::array<pindown_notification, 2> changes{};
  EXPECT_EQ(pindown_monitor_get(monitor, changes.data(), changes.size()), 1);
  EXPECT_EQ(changes[0].cookie, 2U);
  pindown_monitor_destroy(monitor);
}

using Promise = SharedFiles;

TEST_F(Promise, CoversSystemVSegmentsUntilTheyAreDetached) {
  const std::unique_ptr<loopback::Channel> pins = loopback::open();  // io_uring refuses segments on Linux 6.1
  loopback::Channel& channel = *pins;
  Cache trusting(channel.backend(), {PINDOWN_MONITOR_HYBRID, PINDOWN_KEEP_SHARED});
  const std::span segment(check::attach_segment(nullptr, 0), check::kSize);
  EXPECT_FALSE(kept(segment));
  EXPECT_NE(reason().find("System V"), std::string::npos);
  ASSERT_EQ(mprotect(segment.data(), kPage, PROT_READ), 0);  // so that it is two mappings
  const std::span<char> end = segment.last(kPage);
  EXPECT_TRUE(sends_fresh(trusting, channel, end));
  EXPECT_TRUE(hits(trusting, end));
  ASSERT_EQ(shmdt(segment.data()), 0);
  ASSERT_GT(raw_syscall(SYS_mmap, segment.data(), segment.size(), kReadWrite,
                        kAnonymous | MAP_FIXED_NOREPLACE, -1, 0),
            0);
  EXPECT_TRUE(sends_fresh(trusting, channel, end));

  Cache no_hooks(mock.backend(), {PINDOWN_MONITOR_UFFD, PINDOWN_KEEP_SHARED});
  const std::span other(check::attach_segment(nullptr, 0), check::kSize);
  hits(no_hooks, other);
  EXPECT_FALSE(hits(no_hooks, other));
}

TEST_F(Promise, CoversAFileThatWasOpenedOnlyToRead) {
  const int file = open("/etc/passwd", O_RDONLY);
  const Pages mapped(1, PROT_READ, MAP_SHARED, file);
  close(file);
  EXPECT_FALSE(kept(mapped.all(), kRead));
  Cache trusting(mock.backend(), {PINDOWN_MONITOR_HYBRID, PINDOWN_KEEP_SHARED});
  hits(trusting, mapped.all(), kRead);
  EXPECT_TRUE(hits(trusting, mapped.all(), kRead));
  mapped.discard(0);
  EXPECT_FALSE(hits(trusting, mapped.all(), kRead));
  EXPECT_TRUE(hits(trusting, mapped.all(), kRead));
}

TEST_F(Promise, ForARangeCoversOnlyItsPagesAndEndsWithTheirMapping) {
  constexpr int kShared = MAP_SHARED | MAP_ANONYMOUS;
  const Pages shared(4, kReadWrite, kShared);
  cache.keep_shared(shared.span(1, 2));
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(kept(shared.span(1, 2)));
    EXPECT_FALSE(kept(shared.span(2, 2)));
    EXPECT_FALSE(kept(shared.span(0)));
    cache.flush();
  }
  for (const bool raw : {true, false}) {
    char* page = shared.at(raw ? 1 : 2);
    if (raw) raw_syscall(SYS_mmap, page, kPage, kReadWrite, kShared | MAP_FIXED, -1, 0);
    if (!raw) std::ignore = mmap(page, kPage, kReadWrite, kShared | MAP_FIXED, -1, 0);
    EXPECT_FALSE(kept({page, kPage}));
  }
}

TEST_F(Promise, BadOnesAreRefused) {
  const Pages reserved(1, PROT_NONE);
  EXPECT_TRUE(refused(pindown_keep_shared(nullptr, reserved.at(), 1), EINVAL, "NULL"));
  EXPECT_TRUE(refused(pindown_keep_shared(cache.get(), reserved.at(), 0), EINVAL, "zero"));
  EXPECT_TRUE(refused(pindown_keep_shared(cache.get(), reserved.at(), 1), EOPNOTSUPP, "inaccessible"));
  EXPECT_TRUE(
      refused(pindown_keep_shared(cache.get(), reinterpret_cast<void*>(kPage), 1), EFAULT, "no mapping"));
}

}  // namespace
}  // namespace pindown::test
