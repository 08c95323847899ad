// The public monitor, on every kind of monitor.

#include <linux/userfaultfd.h>
#include <seccomp.h>
#include <sys/ioctl.h>

#include <pindown/monitor.hpp>
#include <set>
#include <thread>

#include "support/with_verbs.hpp"

namespace pindown::test {
namespace {

const auto kWatching = testing::Values(PINDOWN_MONITOR_MODULE, PINDOWN_MONITOR_HYBRID, PINDOWN_MONITOR_STRICT,
                                       PINDOWN_MONITOR_UFFD, PINDOWN_MONITOR_HOOKS);
using Cookies = std::multiset<uint64_t>;

// As a caller would: by the counter alone.
Cookies fetch(Monitor& monitor) {
  Cookies cookies;
  std::array<Notification, 4> buffer{};
  while (monitor.changed()) {
    for (const Notification& change : monitor.get(buffer)) cookies.insert(change.cookie);
  }
  return cookies;
}

class MonitorApi : public testing::TestWithParam<pindown_monitor_kind> {
 protected:
  void SetUp() override {
    if (const char* reason = why_not(GetParam())) GTEST_SKIP() << reason;
    owned_ = std::make_unique<Monitor>(Options{GetParam()});
  }
  Monitor& monitor() { return *owned_; }

  const Pages pages{32};

 private:
  std::unique_ptr<Monitor> owned_;
};

TEST_P(MonitorApi, CounterMovesAndTheNotificationNamesTheChangedPages) {
  monitor().watch(pages.span(0, 8), UINT64_MAX);
  monitor().watch(pages.span(8, 8), 0);
  EXPECT_EQ(fetch(monitor()), Cookies{});
  pages.discard(2);
  pages.unmap_and_refill(5);
  EXPECT_TRUE(monitor().changed());
  std::array<Notification, 4> buffer{};
  ASSERT_EQ(monitor().get(buffer).size(), 1U);
  EXPECT_EQ(buffer[0].cookie, UINT64_MAX);
  EXPECT_EQ(buffer[0].addr, pages.at(2));
  EXPECT_EQ(buffer[0].length, 4 * kPage);
}

TEST_P(MonitorApi, NotificationEndsItsWatchAndFreesItsCookie) {
  for (int round = 0; round < 3; ++round) {
    monitor().watch(pages.span(0), 7);
    pages.unmap_and_refill(0);
    EXPECT_EQ(fetch(monitor()), Cookies{7});
    pages.unmap_and_refill(0);
    EXPECT_EQ(fetch(monitor()), Cookies{});
  }
}

TEST_P(MonitorApi, ShortBufferLosesNothing) {
  Cookies all;
  for (size_t page = 0; page < 30; ++page) monitor().watch(pages.span(page, 2), *all.insert(page));
  pages.discard(0, 32);
  EXPECT_EQ(fetch(monitor()), all);
}

TEST_P(MonitorApi, EmptyBufferLeavesTheChangeToBeFetched) {
  monitor().watch(pages.span(0), 1);
  pages.discard(0);
  std::array<Notification, 1> buffer{};
  EXPECT_TRUE(monitor().get({}).empty());
  EXPECT_TRUE(monitor().get(std::span(buffer).first(0)).empty());
  EXPECT_EQ(fetch(monitor()), Cookies{1});
}

TEST_P(MonitorApi, UnwatchDropsAWaitingNotificationAndSparesItsNeighbour) {
  monitor().watch(pages.span(0, 2), 1);
  monitor().watch(pages.span(1, 2), 2);
  pages.discard(0);
  EXPECT_TRUE(monitor().unwatch(1));
  EXPECT_FALSE(monitor().unwatch(1));
  EXPECT_EQ(fetch(monitor()), Cookies{});
  pages.discard(1);
  EXPECT_EQ(fetch(monitor()), Cookies{2});
}

TEST_P(MonitorApi, DescriptorIsReadableWhileANotificationWaits) {
  const int fd = monitor().fd();
  monitor().watch(pages.span(0), 1);
  EXPECT_FALSE(readable(fd));
  std::thread other([&] { pages.discard(0); });
  EXPECT_TRUE(readable(fd, 30'000));
  other.join();
  monitor().watch(pages.span(1), 2);
  EXPECT_TRUE(readable(fd));
  EXPECT_EQ(fetch(monitor()), Cookies{1});
  EXPECT_FALSE(readable(fd));
}

TEST_P(MonitorApi, DescriptorThatIsAskedForLateIsReadableToo) {
  monitor().watch(pages.span(0), 1);
  pages.discard(0);
  EXPECT_TRUE(readable(monitor().fd()));
}

TEST_P(MonitorApi, ProbeThatFailsMovesTheCounter) {
  EXPECT_TRUE(refused(pindown_monitor_probe(monitor().handle(), pages.at(), 0), EINVAL, "zero"));
  in_child([&] {
    EXPECT_TRUE(refused(pindown_monitor_probe(monitor().handle(), pages.at(), 1), ECHILD, "parent"));
    Monitor own({GetParam()});
    own.watch(pages.span(0), 1);
    fetch(own);
    own.probe(pages.span(0));
    EXPECT_FALSE(own.changed());
    filter_ioctl(UFFDIO_WRITEPROTECT, SCMP_ACT_ERRNO(EPERM));
    own.probe(pages.span(0));
    EXPECT_EQ(own.changed(), own.kind() == PINDOWN_MONITOR_STRICT || own.kind() == PINDOWN_MONITOR_UFFD);
  });
}

TEST_P(MonitorApi, BadWatchesAreRefused) {
  pindown_monitor* handle = monitor().handle();
  monitor().watch(pages.span(0), 1);
  munmap(pages.at(3), kPage);
  EXPECT_TRUE(refused(pindown_monitor_watch(handle, pages.at(1), 1, 1), EEXIST, "cookie 1"));
  EXPECT_TRUE(refused(pindown_monitor_watch(handle, pages.at(2), 3 * kPage, 2), EFAULT, "no mapping"));
  EXPECT_TRUE(refused(pindown_monitor_watch(handle, pages.at(), 0, 2), EINVAL, "zero"));
  EXPECT_TRUE(refused(pindown_monitor_get(handle, nullptr, 1), EINVAL, "NULL"));
  EXPECT_TRUE(refused(pindown_monitor_create(reinterpret_cast<uint64_t*>(pages.at() + 4), nullptr, &handle),
                      EINVAL, "aligned"));
}

TEST_P(MonitorApi, ChildIsRefusedAndTheParentGoesOn) {
  monitor().watch(pages.span(0), 1);
  in_child([&] {
    EXPECT_TRUE(refused(pindown_monitor_unwatch(monitor().handle(), 1), ECHILD, "parent"));
    pages.unmap_and_refill(0);
    pindown_monitor_destroy(monitor().handle());
  });
  EXPECT_EQ(fetch(monitor()), Cookies{});
  pages.discard(0);
  EXPECT_EQ(fetch(monitor()), Cookies{1});
}

TEST_P(MonitorApi, DestroyedMonitorLeavesTheCounterAlone) {
  uint64_t counter = 0;
  const pindown_options options = Options{GetParam()}.plain();
  pindown_monitor* brief = nullptr;
  ASSERT_EQ(pindown_monitor_create(&counter, &options, &brief), 0);
  ASSERT_EQ(pindown_monitor_watch(brief, pages.at(), 1, 1), 0);
  monitor().watch(pages.span(0), 1);
  pindown_monitor_destroy(brief);
  counter = 0;
  pages.discard(0);
  EXPECT_EQ(fetch(monitor()), Cookies{1});
  EXPECT_EQ(counter, 0U);
}

INSTANTIATE_TEST_SUITE_P(Monitors, MonitorApi, kWatching,
                         [](const auto& test) { return pindown_monitor_name(test.param); });

// Another thread's unmap is reported only after its address is free, and no hook sees it.
TEST(MonitorCheck, IsRightOnceTheProcessHasDoubt) {
  in_child([] {
    Monitor monitor({PINDOWN_MONITOR_HYBRID});
    const Pages pages(1);
    generated_syscall(SYS_getpid);
    for (uint64_t round = 0; round < 100; ++round) {
      fetch(monitor);
      monitor.watch(pages.all(), round);
      const std::jthread unmapper([&] { generated_syscall(SYS_munmap, pages.at(), kPage); });
      while (generated_syscall(SYS_mmap, pages.at(), kPage, kReadWrite, kAnonymous | MAP_FIXED_NOREPLACE, -1,
                               0) < 0) {
      }
      ASSERT_EQ(fetch(monitor), Cookies{round});
    }
    EXPECT_EQ(monitor.kind(), PINDOWN_MONITOR_STRICT);
  });
}

TEST(MonitorOfKindNone, RefusesEveryWatchSoThatNothingIsKept) {
  Monitor monitor({PINDOWN_MONITOR_NONE});
  const Pages pages(1);
  EXPECT_TRUE(refused(pindown_monitor_watch(monitor.handle(), pages.at(), 1, 1), EOPNOTSUPP, "'none'"));
  pages.discard(0);
  EXPECT_EQ(fetch(monitor), Cookies{});
}

class VerbsMonitor : public WithVerbs, public testing::WithParamInterface<pindown_monitor_kind> {};

TEST_P(VerbsMonitor, NotificationsNameWatchedRegions) {
  if (const char* reason = why_not(GetParam())) GTEST_SKIP() << reason;
  const Pages pages(4, kReadWrite, kAnonymous | MAP_POPULATE);
  ibv_mr* none = nullptr;
  EXPECT_TRUE(refused(pindown_reg_mr(queues().pd(), pages.at(), 1, 0, 0, PINDOWN_REG_WATCH, &none), ENOENT,
                      "no monitor"));
  { const Monitor earlier(queues().context(), {GetParam()}); }
  Monitor monitor(queues().context(), {GetParam()});
  EXPECT_THROW(Monitor(queues().context(), {GetParam()}), Error);
  EXPECT_TRUE(refused(pindown_reg_mr(queues().pd(), pages.at(), 1, 1, 0, PINDOWN_REG_WATCH, &none), EINVAL,
                      "page offsets"));

  const MemoryRegion watched = reg_mr(queues().pd(), pages.span(0, 2), 0, Access::remote_write);
  const MemoryRegion plain = reg_mr(queues().pd(), pages.span(2), 0x10000, kRead, 0);
  MemoryRegion ended = reg_mr(queues().pd(), pages.span(3), 0, kRead);
  *pages.at(2) = 'x';
  queues().write({0x10000, 1, plain->lkey}, kPage, watched->rkey);
  EXPECT_EQ(*pages.at(1), 'x');
  EXPECT_EQ(fetch(monitor), Cookies{});

  pages.discard(0, 4);
  ended.reset();
  EXPECT_EQ(fetch(monitor), Cookies{reinterpret_cast<uintptr_t>(watched.get())});
}

INSTANTIATE_TEST_SUITE_P(Monitors, VerbsMonitor, kWatching,
                         [](const auto& test) { return pindown_monitor_name(test.param); });

}  // namespace
}  // namespace pindown::test
