// Systems and programs that take away what we would like to use.
#include <dlfcn.h>
#include <fcntl.h>
#include <seccomp.h>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

// Makes two caches, and returns their monitor's name.
std::string works_with_default_monitor() {
  RealPins channel;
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
    if (kThreadSanitizer) GTEST_SKIP() << "such a build always has doubt";
  }
};

TEST_F(Restricted, NothingIsPrintedWhenNothingIsLost) {
  EXPECT_EQ(in_child([] { EXPECT_EQ(works_with_default_monitor(), "hybrid"); }), "");
}

TEST_F(Restricted, WithoutUserfaultfdNothingIsLost) {
  const std::string said = in_child([] {
    become_unprivileged(4 << 20);
    forbid_userfaultfd();
    EXPECT_EQ(works_with_default_monitor(), "hybrid");
    MockBackend mock;
    std::error_code error;
    const Cache named(mock.backend(), {PINDOWN_MONITOR_STRICT}, error);
    EXPECT_TRUE(refused(-error.value(), EPERM, "'strict' monitor cannot start: userfaultfd"));
  });
  EXPECT_EQ(said, "");
}

TEST_F(Restricted, WithDoubtAndNoUserfaultfdNothingIsKeptAndItSaysSoOnce) {
  const std::string said = in_child([] {
    forbid_userfaultfd();
    RealPins channel;
    Cache cache(channel.backend());
    Cache guard(channel.backend(), {.flags = PINDOWN_TRUST_HOOKS});
    const Pages pages(1);
    ASSERT_TRUE(kept(cache, pages.all()));
    for (int round = 0; round < 3; ++round) {
      generated_syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED);
      EXPECT_TRUE(sends_fresh(cache, channel, pages.all()));
    }
    EXPECT_EQ(cache.stats().monitor, PINDOWN_MONITOR_NONE);
    EXPECT_NE(std::string(cache.stats().uncached_reason).find("doubt"), std::string::npos);
    EXPECT_TRUE(kept(guard, pages.all()));
    EXPECT_EQ(guard.stats().monitor, PINDOWN_MONITOR_HOOKS);
  });
  EXPECT_EQ(std::ranges::count(said, '\n'), 1) << said;
  for (const char* words : {"no registration is kept", "anonymous memory", "seccomp"})
    EXPECT_NE(said.find(words), std::string::npos) << said;
}

// As under SELinux, or systemd's MemoryDenyWriteExecute.
TEST_F(Restricted, WhereCodeMayNotBePatchedTheBackstopServes) {
  const std::string said = in_child([] {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    const scmp_arg_cmp executable{2, SCMP_CMP_MASKED_EQ, PROT_EXEC, PROT_EXEC};
    seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(mprotect), 1, &executable);
    ASSERT_EQ(seccomp_load(filter), 0);
    seccomp_release(filter);
    ASSERT_NE(dlopen(TEST_FOLDER "/libodd_sites.so", RTLD_NOW),
              nullptr);  // a child may have inherited the others
    const std::string monitor = works_with_default_monitor();
    EXPECT_TRUE(monitor == "uffd" || monitor == "strict") << monitor;
    EXPECT_NE(std::string(pindown_doubt()).find("cannot be hooked"), std::string::npos);
  });
  EXPECT_LE(std::ranges::count(said, '\n'), 1) << said;
}

TEST_F(Restricted, NoMappingIsArmedWhereNvidiasDriverWouldRefuseIt) {
  if (SANITIZED || !in_child([] { pretend_nvidia_driver("N") || std::fputs("no", stderr); }).empty())
    GTEST_SKIP() << "this needs a user namespace, and a process with one thread";
  for (const std::string disable_hmm : {"N", "Y"}) {
    in_child([&] {
      pretend_nvidia_driver(disable_hmm.c_str());
      MockBackend mock;
      Cache cache(mock.backend());
      const Pages pages(1);
      EXPECT_TRUE(kept(cache, pages.all()));
      generated_syscall(SYS_getpid);
      EXPECT_EQ(kept(cache, pages.all()), disable_hmm == "Y");
      EXPECT_EQ(is_armed(pages.at()), disable_hmm == "Y");
    });
  }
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

class AddressSpace : public testing::Test {
 protected:
  void SetUp() override {
    if (SANITIZED) GTEST_SKIP() << "a sanitizer needs addresses of its own, and ignores mlockall";
  }
  MockBackend mock;
  const Pages pages{1};
};

TEST_F(AddressSpace, FollowsTheBudget) {
  const Cache first(mock.backend());
  const size_t before = status_bytes("VmSize");
  const Cache small(mock.backend(), {.max_bytes = 8 << 20});
  EXPECT_LT(status_bytes("VmSize") - before, 1U << 20);
}

TEST_F(AddressSpace, CacheMakesDoWithLittle) {
  for (size_t kib = 3 << 10; kib <= 8 << 10; kib += 64) {  // at some, a reservation would only just fit
    in_child([&] {
      allow_addresses(kib << 10);
      Cache cache(mock.backend(), {.max_bytes = PINDOWN_UNLIMITED});
      hits(cache, pages.all());
      EXPECT_TRUE(hits(cache, pages.all())) << kib << " KiB";
    });
    if (HasFailure()) return;
  }
}

TEST_F(AddressSpace, TooLittleIsAClearError) {
  in_child([&] {
    allow_addresses(100 << 10);
    std::error_code error;
    const Cache cache(mock.backend(), {}, error);
    EXPECT_TRUE(refused(-error.value(), ENOMEM, "ulimit -v"));
  });
}

TEST_F(AddressSpace, CachesWorkAfterMlockallUntilTheLimitThatIsNamed) {
  const std::string said = in_child([&] {
    become_unprivileged(8 << 20);
    ASSERT_EQ(mlockall(MCL_FUTURE), 0);
    Cache cache(mock.backend());
    hits(cache, pages.all());
    EXPECT_TRUE(hits(cache, pages.all()));
    EXPECT_NE(cache.stats().monitor, PINDOWN_MONITOR_STRICT);
    EXPECT_LT(status_bytes("VmLck"), 2U << 20);
    const size_t most_of_the_rest = (8 << 20) - status_bytes("VmLck") - (160 << 10);
    ASSERT_NE(mmap(nullptr, most_of_the_rest, PROT_NONE, kAnonymous, -1, 0), MAP_FAILED);
    pindown_cache* refused_cache = nullptr;
    const pindown_backend backend = mock.backend();
    EXPECT_TRUE(refused(pindown_cache_create(&backend, nullptr, &refused_cache), ENOMEM, "mlockall"));
  });
  EXPECT_EQ(said, "");
}

}  // namespace
}  // namespace pindown::test
