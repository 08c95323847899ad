// Systems and programs that take away what we would like to use.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

// Makes two caches, and returns their monitor's name.
std::string works_with_default_monitor() {
  loopback::UringChannel channel;
  const Cache first(channel.backend());
  Cache cache(channel.backend());
  const Pages pages(2);
  EXPECT_TRUE(sends_fresh(cache, channel, pages.all()));
  EXPECT_EQ(hits(cache, pages.all()), cache.stats().monitor != PINDOWN_MONITOR_NONE);
  pages.unmap_and_refill(1);
  EXPECT_TRUE(sends_fresh(cache, channel, pages.all()));
  return pindown_monitor_name(cache.stats().monitor);
}

class Restricted : public testing::Test {
  void SetUp() override {
    if (have_module()) GTEST_SKIP() << "with the module there is nothing to fall back from";
    if (const char* reason = why_not(PINDOWN_MONITOR_HOOKS)) GTEST_SKIP() << reason;
  }
};

TEST_F(Restricted, NothingIsPrintedWhenNothingIsLost) {
  EXPECT_EQ(in_child([] { EXPECT_EQ(works_with_default_monitor(), "hybrid"); }), "");
}

TEST_F(Restricted, WithoutUserfaultfdItSaysOnceWhatItLost) {
  const std::string said = in_child([] {
    become_unprivileged(4 << 20);
    forbid_system_call("userfaultfd");
    EXPECT_EQ(works_with_default_monitor(), "hooks");
    MockBackend mock;
    std::error_code error;
    const Cache named(mock.backend(), {PINDOWN_MONITOR_HYBRID}, error);
    EXPECT_TRUE(refused(-error.value(), EPERM, "'hybrid' monitor cannot start: userfaultfd"));
  });
  EXPECT_EQ(std::ranges::count(said, '\n'), 1) << said;
  EXPECT_NE(said.find("raw system calls go unseen"), std::string::npos) << said;
  EXPECT_NE(said.find("seccomp"), std::string::npos) << said;
}

TEST(Forbidden, UserfaultfdCallFallsBackOnTheDevice) {
  if (access("/dev/userfaultfd", R_OK | W_OK) != 0)
    GTEST_SKIP() << "there is no /dev/userfaultfd here; the guest has one";
  in_child([] {
    forbid_system_call("userfaultfd");
    setenv("PINDOWN_MONITOR", "uffd", 1);
    EXPECT_EQ(works_with_default_monitor(), "uffd");
  });
}

TEST(Forbidden, IoUringIsAClearErrorAndOtherBackendsWork) {
  in_child([] {
    forbid_system_call("io_uring_setup");
    pindown_uring* uring = nullptr;
    EXPECT_TRUE(refused(pindown_uring_create(nullptr, 0, &uring), EPERM, "seccomp"));
    MockBackend mock;
    Cache cache(mock.backend());
    const Pages pages(1);
    hits(cache, pages.all());
    EXPECT_TRUE(hits(cache, pages.all()));
  });
}

TEST_F(Restricted, TooFewAddressesAreAClearError) {
  in_child([] {
    MockBackend mock;
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit{pages * kPage + (32 << 20), RLIM_INFINITY};
    ASSERT_EQ(setrlimit(RLIMIT_AS, &limit), 0);
    std::error_code error;
    const Cache cache(mock.backend(), {}, error);
    EXPECT_TRUE(refused(-error.value(), ENOMEM, "ulimit -v"));
  });
}

TEST_F(Restricted, UnmapThatNoHookAnnouncedMakesTheMonitorStrict) {
  in_child([] {
    MockBackend mock;
    Cache cache(mock.backend());
    const Pages pages(2);
    hits(cache, pages.all());
    pages.unmap_and_refill(0);
    EXPECT_EQ(cache.stats().monitor, PINDOWN_MONITOR_HYBRID);
    hits(cache, pages.all());
    syscall(SYS_munmap, pages.at(), kPage);
    EXPECT_EQ(cache.stats().monitor, PINDOWN_MONITOR_STRICT);
  });
}

TEST_F(Restricted, ProgramThatClosesOurDescriptorGetsNoStaleHit) {
  in_child([] {
    loopback::UringChannel channel;
    Cache cache(channel.backend());
    const Pages pages(2);
    EXPECT_TRUE(sends_fresh(cache, channel, pages.all()));
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      if (read_symlink(entry) == "anon_inode:[userfaultfd]") close(std::stoi(entry.path().filename()));
    }
    for (int round = 0; round < 3; ++round) {
      syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED);
      EXPECT_TRUE(sends_fresh(cache, channel, pages.all()));
    }
  });
}

}  // namespace
}  // namespace pindown::test
