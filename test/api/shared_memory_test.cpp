// Shared and file mappings without the module. The catalogue of page changes has each kind of memory.
#include <fcntl.h>
#include <seccomp.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <pindown/monitor.hpp>

#include "support/with_doubt.hpp"
#include "tool/check/memory.hpp"

namespace pindown::test {
namespace {

using check::MappedFile;

constexpr int kSharedAnonymous = MAP_SHARED | MAP_ANONYMOUS;

std::span<char> bytes_of(const MappedFile& mapping) { return {mapping.at, mapping.size}; }

void punch(const MappedFile& mapping, size_t page = 0) {
  ASSERT_EQ(fallocate(mapping.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      static_cast<off_t>(page * kPage), static_cast<off_t>(kPage)),
            0);
}

using SharedMemory = WithAndWithoutDoubt;

// A third process keeps writing to the file, so that its changes coincide with the others'.
TEST_P(SharedMemory, EveryChangeByAnotherProcessIsSeenByTheVeryNextAcquire) {
  with_real_pins([](Cache& cache, RealPins& channel) {
    const MappedFile mapping = check::map_tmpfs_file();
    constexpr int kTurns = 100;
    std::array<int, 2> to_child{};
    std::array<int, 2> to_parent{};
    ASSERT_EQ(pipe(to_child.data()) | pipe(to_parent.data()), 0);
    const pid_t writer = fork();
    while (writer == 0 && getppid() != 1)
      std::ignore = pwrite(mapping.file, "x", 1, static_cast<off_t>(mapping.size));
    const pid_t puncher = writer != 0 ? fork() : 0;
    char turn = 0;
    for (int i = 0; puncher == 0 && i < kTurns && read(to_child[0], &turn, 1) == 1; ++i) {
      punch(mapping);
      std::ignore = write(to_parent[1], &turn, 1);
    }
    if (puncher == 0) _exit(0);
    for (int i = 0; i < kTurns; ++i) {
      EXPECT_TRUE(sends_fresh(cache, channel, bytes_of(mapping)));
      EXPECT_TRUE(hits(cache, bytes_of(mapping)));
      EXPECT_EQ(write(to_child[1], &turn, 1) + read(to_parent[0], &turn, 1), 2);
    }
    kill(writer, SIGKILL);
    for (const pid_t child : {writer, puncher}) waitpid(child, nullptr, 0);
  });
}

TEST_P(SharedMemory, ChangeEndsOnlyTheRegionsOfItsOwnPages) {
  for (const bool old_kernel : {false, true}) {
    with_mock([&](Cache& cache) {
      constexpr unsigned long kPagemapScan = 0xc0606610;
      if (old_kernel) forbid_mapping_queries();
      if (old_kernel) filter_ioctl(kPagemapScan, SCMP_ACT_ERRNO(ENOTTY));
      const MappedFile changed = check::map_tmpfs_file();
      const Pages again(4, kReadWrite, MAP_SHARED, changed.file);
      const MappedFile other = check::map_tmpfs_file();
      for (const std::span<char> bytes : {bytes_of(changed), again.span(0), again.span(3), bytes_of(other)})
        ASSERT_TRUE(kept(cache, bytes));
      punch(changed);
      EXPECT_TRUE(hits(cache, again.span(3)));
      EXPECT_TRUE(hits(cache, bytes_of(other)));
      EXPECT_FALSE(hits(cache, again.span(0)));
      EXPECT_FALSE(hits(cache, bytes_of(changed)));
    });
  }
}

// A read fault brings in its neighbours too, but only within its own mapping.
TEST_P(SharedMemory, NewRegionBesideAChangedOneDoesNotHideTheChange) {
  with_real_pins([](Cache& cache, RealPins& channel) {
    const MappedFile mapping = check::map_tmpfs_file();
    ASSERT_TRUE(sends_fresh(cache, channel, {mapping.at, kPage}));
    punch(mapping);
    *mapping.at = 1;
    ASSERT_TRUE(sends_fresh(cache, channel, {mapping.at + kPage, kPage}));
    EXPECT_TRUE(sends_fresh(cache, channel, {mapping.at, kPage}));
  });
}

TEST_P(SharedMemory, ThousandsOfWindowsNeedOneDescriptorAndAreKeptAfterAResize) {
  with_mock([](Cache& cache) {
    std::vector<MappedFile> windows(1500);
    std::ranges::generate(windows, check::map_window);
    ASSERT_TRUE(kept(cache, Pages(1).all()));
    const size_t before = count_descriptors();
    for (const MappedFile& window : windows) hits(cache, {window.at, 1});
    for (const MappedFile& window : windows) ASSERT_TRUE(hits(cache, {window.at, 1}));
    EXPECT_EQ(count_descriptors(), before + 1);
    void* moved = mremap(windows[9].at, windows[9].size, 2 * windows[9].size, MREMAP_MAYMOVE);
    EXPECT_TRUE(kept(cache, {moved, 2 * windows[9].size}));
  });
}

TEST_P(SharedMemory, DeletedFileAndSegmentGoWithTheirMappings) {
  with_mock([](Cache& cache) {
    const auto mentions_of = [](const char* name) {
      std::ifstream maps("/proc/self/maps");
      size_t count = 0;
      for (std::string line; std::getline(maps, line);) count += line.find(name) != std::string::npos ? 1 : 0;
      return count + count_descriptors(name);
    };
    const size_t others = mentions_of("/SYSV");
    const int file = memfd_create("deleted", 0);
    ASSERT_EQ(ftruncate(file, static_cast<off_t>(kPage)), 0);
    void* mapped = mmap(nullptr, kPage, kReadWrite, MAP_SHARED, file, 0);
    close(file);
    char* segment = check::attach_segment(nullptr, 0);
    ASSERT_TRUE(kept(cache, {mapped, 1}));
    EXPECT_EQ(kept(cache, {segment, 1}), !has_doubt());
    raw(SYS_munmap, mapped, kPage);
    shmdt(segment);
    EXPECT_TRUE(eventually([&] { return mentions_of("memfd:deleted") + mentions_of("/SYSV") == others; }));
  });
}

TEST_P(SharedMemory, EvictedRegionsLeaveNoMappings) {
  with_mock(
      [](Cache& cache) {
        const Pages shared(400, kReadWrite, kSharedAnonymous);
        ASSERT_TRUE(kept(cache, shared.span(0)));
        const size_t before = count_mappings();
        for (size_t page = 2; page < 400; page += 2) ASSERT_TRUE(kept(cache, shared.span(page)));
        EXPECT_LE(count_mappings(), before + 10);
      },
      4);
}

TEST_P(SharedMemory, RegionsEndWhenTheProgramClosesOurDescriptors) {
  with_mock([](Cache& cache) {
    MappedFile mapping = check::map_tmpfs_file();
    ASSERT_TRUE(kept(cache, bytes_of(mapping)));
    const int high = fcntl(mapping.file, F_DUPFD, 500);
    for (int number = mapping.file; number < high; ++number) close(number);
    mapping.file = high;
    for (int round = 0; round < 2; ++round) {
      punch(mapping);
      EXPECT_FALSE(hits(cache, bytes_of(mapping)));
      EXPECT_TRUE(kept(cache, bytes_of(mapping)));
    }
  });
}

RUN_WITH_AND_WITHOUT_DOUBT(SharedMemory);

class SharedFiles : public testing::Test {
 protected:
  void SetUp() override {
    if (kThreadSanitizer) GTEST_SKIP() << "such a build always has doubt";
  }

  MockBackend mock;
  Cache cache{mock.backend(), {PINDOWN_MONITOR_HYBRID}};
};

TEST_F(SharedFiles, FileThatWasOpenedOnlyToReadIsKeptSharedOrPrivate) {
  for (const int how : {MAP_SHARED, MAP_PRIVATE}) {
    const int file = open("/etc/passwd", O_RDONLY);
    const Pages mapped(1, PROT_READ, how, file);
    close(file);
    EXPECT_TRUE(kept(cache, mapped.all(), kRead)) << cache.stats().uncached_reason;
    mapped.discard(0);
    EXPECT_FALSE(hits(cache, mapped.all(), kRead));
  }
}

TEST_F(SharedFiles, FileThatCannotBeFoundIsLookedForOnce) {
  in_child([&] {
    EXPECT_FALSE(kept(cache, unwatchable_page().all()));
    EXPECT_NE(std::string(cache.stats().uncached_reason).find("second time"), std::string::npos);
    filter_system_call("getdents64", SCMP_ACT_KILL_PROCESS);
    EXPECT_FALSE(kept(cache, unwatchable_page().all()));
  });
}

TEST_F(SharedFiles, AnotherFileOfTheSameNameIsNotTakenForIt) {
  const std::string name = std::filesystem::temp_directory_path() / ("pindown-" + std::to_string(getpid()));
  const auto make = [](const std::string& path) { return std::ofstream(path) << std::string(kPage, 'x'); };
  make(name);
  const int file = open(name.c_str(), O_RDONLY);
  const Pages mapped(1, PROT_READ, MAP_PRIVATE, file);
  close(file);
  unlink(name.c_str());
  make(name + " (deleted)");
  EXPECT_FALSE(kept(cache, mapped.all(), kRead));
  unlink((name + " (deleted)").c_str());
}

TEST_F(SharedFiles, ProgramKeepsItsLockOnAFile) {
  const MappedFile locked = check::map_local_file();
  ASSERT_EQ(lockf(locked.file, F_LOCK, 0), 0);
  ASSERT_TRUE(kept(cache, bytes_of(locked)));
  munmap(locked.at, locked.size);
  in_child([&] { EXPECT_EQ(lockf(locked.file, F_TEST, 0), -1); });
}

TEST_F(SharedFiles, WitnessOfAPrivateMappingKeepsNoLockAndPreventsNoSeal) {
  const int file = memfd_create("private", MFD_ALLOW_SEALING);
  ASSERT_EQ(ftruncate(file, static_cast<off_t>(kPage)), 0);
  const std::string path = "/proc/self/fd/" + std::to_string(file);
  const int mapped = open(path.c_str(), O_RDWR);
  const Pages pages(1, kReadWrite, MAP_PRIVATE, mapped);
  ASSERT_EQ(flock(file, LOCK_EX), 0);
  ASSERT_TRUE(kept(cache, pages.all()));
  EXPECT_EQ(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE), 0);
  close(file);
  EXPECT_EQ(flock(mapped, LOCK_EX | LOCK_NB), 0);
  close(mapped);
}

TEST_F(SharedFiles, WitnessesLeaveALimitOnAddressesToTheProgram) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer needs addresses of its own";
  in_child([&] {
    ASSERT_TRUE(kept(cache, Pages(1, kReadWrite, kSharedAnonymous).all()));
    const size_t room = std::max(status_bytes("VmSize"), size_t{64} << 20) / kPage;
    allow_addresses(2 * room * kPage);
    const Pages shared(room / 2, kReadWrite, kSharedAnonymous | MAP_NORESERVE);
    hits(cache, shared.all());
    EXPECT_NE(mmap(nullptr, room * 5 / 4 * kPage, PROT_NONE, kAnonymous, -1, 0), MAP_FAILED);
  });
}

TEST_F(SharedFiles, ProgressUnpinsWhatAnotherProcessHasTakenAway) {
  const MappedFile mapping = check::map_tmpfs_file();
  ASSERT_TRUE(kept(cache, bytes_of(mapping)));
  cache.progress();
  EXPECT_EQ(mock.live(), 1U);
  punch(mapping, 3);
  cache.progress();
  EXPECT_EQ(mock.live(), 0U);
}

TEST_F(SharedFiles, WitnessOutlivesTheFirstOfTwoCachesThatUseIt) {
  const MappedFile mapping = check::map_tmpfs_file();
  std::optional<Cache> other(std::in_place, mock.backend(), Options{PINDOWN_MONITOR_HYBRID});
  ASSERT_TRUE(kept(*other, bytes_of(mapping)) && kept(cache, bytes_of(mapping)));
  other.reset();
  EXPECT_TRUE(hits(cache, bytes_of(mapping)));
  punch(mapping);
  EXPECT_FALSE(hits(cache, bytes_of(mapping)));
}

TEST_F(SharedFiles, MonitorWatchesAFileOnlyForACallerThatNamesItsBuffers) {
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
  std::array<pindown_notification, 2> changes{};
  ASSERT_EQ(pindown_monitor_get(monitor, changes.data(), changes.size()), 0)
      << "a refusal has ended the watch";

  const uint64_t before = pindown_monitor_count(monitor, mapping.at, 1);
  punch(mapping);
  EXPECT_NE(pindown_monitor_count(monitor, mapping.at, 1), before);
  EXPECT_EQ(pindown_monitor_get(monitor, changes.data(), changes.size()), 1);
  EXPECT_EQ(changes[0].cookie, 2U);
  pindown_monitor_destroy(monitor);
  EXPECT_EQ(pindown_monitor_count(nullptr, nullptr, 0), 0U);
}

// What is promised has no witness, so its hits go on after a change that breaks the promise.
class Promise : public SharedFiles {
 protected:
  static bool is_trusted(Cache& in, std::span<char> bytes) {
    EXPECT_TRUE(kept(in, bytes));
    in_child([&] { madvise(bytes.data(), bytes.size(), MADV_REMOVE); });
    return hits(in, bytes);
  }
};

TEST_F(Promise, CoversSystemVSegmentsUntilTheyAreDetached) {
  Cache trusting(mock.backend(), {PINDOWN_MONITOR_HYBRID, PINDOWN_KEEP_SHARED});
  const std::span segment(check::attach_segment(nullptr, 0), check::kSize);
  ASSERT_EQ(mprotect(segment.data(), kPage, PROT_READ), 0);  // so that it is two mappings
  EXPECT_TRUE(is_trusted(trusting, segment.last(kPage)));
  ASSERT_EQ(shmdt(segment.data()), 0);
  EXPECT_FALSE(trusting.lookup(segment.last(kPage), kWrite));

  Cache no_hooks(mock.backend(), {PINDOWN_MONITOR_UFFD, PINDOWN_KEEP_SHARED});
  EXPECT_FALSE(kept(no_hooks, {check::attach_segment(nullptr, 0), check::kSize}));
}

TEST_F(Promise, ForARangeCoversOnlyItsPagesAndEndsWithTheirMapping) {
  const Pages shared(4, kReadWrite, kSharedAnonymous);
  cache.keep_shared(shared.span(1, 2));
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(is_trusted(cache, shared.span(1, 2)));
    EXPECT_FALSE(is_trusted(cache, shared.span(0)));
    cache.flush();
    shared.discard(1);
  }
  std::ignore = mmap(shared.at(1), kPage, kReadWrite, kSharedAnonymous | MAP_FIXED, -1, 0);
  EXPECT_FALSE(is_trusted(cache, shared.span(1)));
  EXPECT_TRUE(is_trusted(cache, shared.span(2)));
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
