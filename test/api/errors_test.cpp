// Bad input, and systems that forbid what we would like to use.
#include <fcntl.h>
#include <sys/syscall.h>

#include <filesystem>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

class BadInput : public WithMock {
 protected:
  int acquire(const void* address, size_t length, unsigned access = 0) {
    return pindown_acquire(cache.get(), address, length, access, &region);
  }
  int create(const pindown_backend& backend, const pindown_options* options = nullptr) {
    pindown_cache* made = nullptr;
    const int status = pindown_cache_create(&backend, options, &made);
    pindown_cache_destroy(made);
    return status;
  }

  const Pages pages{4};
  pindown_region* region = nullptr;
};

TEST_F(BadInput, IsRefusedEvenWhereARegionIsCached) {
  hits(cache, pages.all());
  EXPECT_TRUE(refused(acquire(nullptr, 1), EINVAL, "address is NULL"));
  EXPECT_TRUE(refused(acquire(pages.at(), 0), EINVAL, "length is zero"));
  EXPECT_TRUE(refused(acquire(pages.at(1), SIZE_MAX), EINVAL, "wrap"));
  EXPECT_TRUE(refused(acquire(pages.at(), 1, 1 << 9), EINVAL, "unknown access rights 0x200"));
  EXPECT_TRUE(refused(acquire(pages.at(), 1, UINT_MAX), EINVAL, "unknown access rights"));
  EXPECT_TRUE(
      refused(pindown_acquire_iova(cache.get(), pages.at(), 1, 1, 0, &region), EINVAL, "page offsets"));
  EXPECT_TRUE(
      refused(pindown_acquire_iova(cache.get(), pages.at(), 2 * kPage, -kPage, 0, &region), EINVAL, "wrap"));
  EXPECT_TRUE(refused(pindown_acquire(nullptr, pages.at(), 1, 0, &region), EINVAL, "cache is NULL"));
  EXPECT_TRUE(refused(pindown_acquire(cache.get(), pages.at(), 1, 0, nullptr), EINVAL, "result is NULL"));
  EXPECT_TRUE(refused(pindown_flush(cache.get(), pages.at(), 0), EINVAL, "length is zero"));
  EXPECT_EQ(region, nullptr);
  cache.flush();
  EXPECT_EQ(mock.live(), 0U) << "a refused call kept a hold";
}

TEST_F(BadInput, FailingBackendLeavesNothingWatched) {
  mock.on_pin = [](const MockBackend::Pin&) { return -EIO; };
  EXPECT_TRUE(refused(acquire(pages.at(), 1), EIO, "cannot register 1 bytes"));
  EXPECT_FALSE(kernel_watches(pages.at()));
  EXPECT_EQ(cache.stats().regions, 0U);
  EXPECT_EQ(cache.stats().failures, 1U);
  EXPECT_THROW(cache.acquire(pages.all(), kWrite).reset(), Error);
  std::error_code error;
  EXPECT_FALSE(cache.acquire(pages.all(), kWrite, error));
  EXPECT_EQ(error, std::errc::io_error);
}

TEST_F(BadInput, UnmappedMemoryIsRefusedByRealPins) {
  Uring uring;
  Cache real(uring);
  munmap(pages.at(2), kPage);
  EXPECT_TRUE(refused(pindown_acquire(real.get(), pages.at(), 4 * kPage, 0, &region), EFAULT, "mapped"));
  EXPECT_FALSE(kernel_watches(pages.at()));
  EXPECT_TRUE(refused(pindown_acquire_iova(real.get(), pages.at(), 1, 0, 0, &region), EOPNOTSUPP, "no iova"));
  EXPECT_EQ(real.stats().regions, 0U);
}

TEST_F(BadInput, StructsOfAnyVersionAreReadByTheirSize) {
  pindown_backend backend = mock.backend();
  backend.struct_size = offsetof(pindown_backend, keys);
  backend.modes = UINT64_MAX;  // beyond the size, so unread
  EXPECT_EQ(create(backend), 0);
  backend.unpin = nullptr;
  EXPECT_TRUE(refused(create(backend), EINVAL, "unpin"));
  backend.struct_size = 0;
  EXPECT_TRUE(refused(create(backend), EINVAL, "struct_size"));

  struct {
    pindown_options known{sizeof(pindown_options) + sizeof(uint64_t), 0, 0, 0, 0, 0};
    uint64_t later = 0;
  } longer;
  EXPECT_EQ(create(mock.backend(), &longer.known), 0);
  longer.later = 1;
  EXPECT_TRUE(refused(create(mock.backend(), &longer.known), E2BIG, "does not know"));
}

TEST_F(BadInput, UnknownSettingsAreNamed) {
  for (const auto& [name, value] :
       {std::pair{"PINDOWN_MONITOR", "fast"}, {"PINDOWN_MAX_BYTES", "lots"}, {"PINDOWN_MAX_BYTE", "1G"}}) {
    setenv(name, value, 1);
    EXPECT_TRUE(refused(create(mock.backend()), EINVAL, name));
    unsetenv(name);
  }
  const pindown_options options{sizeof(options), 99, 0, 0, 0, 0};
  EXPECT_TRUE(refused(create(mock.backend(), &options), EINVAL, "monitor is 99"));
}

TEST(Uring, UsesTheCallersRingAndEvictsWhenItsSlotsRunOut) {
  io_uring ring{};
  ASSERT_EQ(io_uring_queue_init(4, &ring, 0), 0);
  {
    Uring two_slots(&ring, 2);
    EXPECT_EQ(two_slots.ring(), &ring);
    pindown_uring* second = nullptr;
    EXPECT_TRUE(refused(pindown_uring_create(&ring, 2, &second), EBUSY, "a ring that has none"));
    Cache cache(two_slots);
    const Pages pages(8);
    for (size_t page = 0; page < 8; page += 2) EXPECT_LT(cache.acquire(pages.span(page), kWrite).lkey(), 2U);
    const std::array held{cache.acquire(pages.span(0), kWrite), cache.acquire(pages.span(2), kWrite)};
    pindown_region* region = nullptr;
    EXPECT_TRUE(refused(pindown_acquire(cache.get(), pages.at(4), 1, 0, &region), ENOSPC, "every slot"));
  }
  io_uring_queue_exit(&ring);
}

// Makes two caches, and returns their monitor's name.
std::string works_with_default_monitor() {
  wire::UringWire wire;
  const Cache first(wire.backend());
  Cache cache(wire.backend());
  const Pages pages(2);
  EXPECT_TRUE(sends_fresh(cache, wire, pages.all()));
  EXPECT_EQ(hits(cache, pages.all()), cache.stats().monitor != PINDOWN_MONITOR_NONE);
  pages.unmap_and_refill(1);
  EXPECT_TRUE(sends_fresh(cache, wire, pages.all()));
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
    wire::UringWire wire;
    Cache cache(wire.backend());
    const Pages pages(2);
    EXPECT_TRUE(sends_fresh(cache, wire, pages.all()));
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      if (read_symlink(entry) == "anon_inode:[userfaultfd]") close(std::stoi(entry.path().filename()));
    }
    for (int round = 0; round < 3; ++round) {
      syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED);
      EXPECT_TRUE(sends_fresh(cache, wire, pages.all()));
    }
  });
}

}  // namespace
}  // namespace pindown::test
