// The kernel module, through its own interface.
#include <fcntl.h>
#include <pindown/device.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

uint64_t number(const void* address) { return reinterpret_cast<uintptr_t>(address); }

class Device {
 public:
  explicit Device(int flags = O_NONBLOCK) : fd(open(PINDOWN_DEVICE_PATH, O_RDONLY | flags)) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() { close(fd); }

  // These return an errno.
  int call(unsigned long request, const auto& argument) const {
    return ioctl(fd, request, &argument) == 0 ? 0 : errno;
  }
  int watch(std::span<char> bytes, uint64_t cookie) const {
    return call(PINDOWN_IOCTL_WATCH, pindown_device_watch{cookie, number(bytes.data()), bytes.size(), 0});
  }
  int unwatch(uint64_t cookie) const { return call(PINDOWN_IOCTL_UNWATCH, pindown_device_unwatch{cookie}); }
  int place(const void* counter) const {
    return call(PINDOWN_IOCTL_PLACE_COUNTER, pindown_device_counter{number(counter)});
  }

  [[nodiscard]] pindown_device_info info() const {
    pindown_device_info info{};
    EXPECT_EQ(ioctl(fd, PINDOWN_IOCTL_INFO, &info), 0);
    return info;
  }
  [[nodiscard]] std::vector<pindown_device_event> events() const {
    std::vector<pindown_device_event> events(64);
    events.resize(std::max<ssize_t>(read(fd, events.data(), 64 * sizeof(events[0])), 0) / sizeof(events[0]));
    return events;
  }

  const int fd;
};

uint64_t load(const Pages& counter) { return *reinterpret_cast<volatile uint64_t*>(counter.at()); }

class Module : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* reason = why_not(PINDOWN_MONITOR_MODULE)) GTEST_SKIP() << reason;
  }

  const Device device;
  const Pages pages{8, kReadWrite, kAnonymous | MAP_POPULATE};
};

TEST_F(Module, QueuesAWatchOnceAndMovesBothCounters) {
  EXPECT_EQ(device.info().version, 1U);
  EXPECT_EQ(device.info().features, PINDOWN_FEATURE_MAPPED_COUNTER | PINDOWN_FEATURE_PLACED_COUNTER);
  const Pages mapped(1, PROT_READ, MAP_SHARED, device.fd);
  const Pages placed(1);
  EXPECT_NE(mprotect(mapped.at(), kPage, kReadWrite), 0);
  ASSERT_EQ(device.place(placed.at()), 0);
  ASSERT_EQ(device.watch(pages.span(1, 6), 42), 0);
  for (const size_t page : {0, 2, 4, 2}) pages.discard(page);
  EXPECT_EQ(load(mapped), 4U);
  EXPECT_EQ(load(placed), 3U);
  EXPECT_EQ(read(device.fd, mapped.at(), kPage), -1) << "the buffer is read-only";
  const auto events = device.events();
  ASSERT_EQ(events.size(), 1U);
  EXPECT_EQ(std::tuple(events[0].cookie, events[0].address, events[0].length),
            std::tuple(42, number(pages.at(2)), 3 * kPage));
  pages.discard(1);
  EXPECT_EQ(device.events().size(), 1U) << "a watch lasts until it is removed";
}

TEST_F(Module, WakesABlockedReadAndEpollAndSigio) {
  static std::atomic<int> signals;
  signal(SIGIO, [](int) { ++signals; });
  const Device blocking(0);
  ASSERT_EQ(fcntl(device.fd, F_SETOWN, getpid()) | fcntl(device.fd, F_SETFL, O_NONBLOCK | O_ASYNC), 0);
  ASSERT_EQ(device.watch(pages.all(), 1) | blocking.watch(pages.all(), 2), 0);
  const int poller = epoll_create1(0);
  epoll_event event{EPOLLIN, {}};
  ASSERT_EQ(epoll_ctl(poller, EPOLL_CTL_ADD, device.fd, &event), 0);
  EXPECT_FALSE(readable(device.fd));
  const std::jthread later([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    pages.discard(0);
  });
  EXPECT_EQ(blocking.events().size(), 1U);
  EXPECT_TRUE(eventually([] { return signals > 0; }));
  EXPECT_EQ(epoll_wait(poller, &event, 1, 0), 1);
  close(poller);
}

TEST_F(Module, ProtectionChangesAndForkEmptyNoCache) {
  const auto channel = loopback::open();
  Cache cache(channel->backend());
  ASSERT_EQ(cache.stats().monitor, PINDOWN_MONITOR_MODULE) << "auto should prefer it";
  ASSERT_TRUE(sends_fresh(cache, *channel, pages.all()));
  mprotect(pages.at(), kPage, PROT_READ);
  mprotect(pages.at(), kPage, kReadWrite);
  in_child([] {});
  std::ofstream("/proc/self/clear_refs") << "4";  // soft-dirty tracking
  EXPECT_TRUE(sends_fresh(cache, *channel, pages.all()));
  EXPECT_EQ(cache.stats().pins, kernel_is_before("5.19") ? 2U : 1U) << "an older kernel copies the page";
}

TEST_F(Module, PlacedCounterSurvivesAForkAndReportsItsUnmapping) {
  const Pages placed(1);
  ASSERT_EQ(device.place(placed.at()) | device.watch(pages.all(), 1), 0);
  in_child([] {});
  placed.at()[100] = 1;
  pages.discard(0);
  EXPECT_EQ(load(placed), 1U);
  EXPECT_EQ(device.events().size(), 1U);
  placed.unmap_and_refill(0);
  pages.discard(0);
  EXPECT_EQ(load(placed), 0U);
  EXPECT_EQ(device.events().at(0).flags, PINDOWN_EVENT_COUNTER_LOST);
  EXPECT_EQ(device.place(placed.at() + 1), EINVAL);
  EXPECT_EQ(device.place(Pages(1, kReadWrite, MAP_SHARED | MAP_ANONYMOUS).at()), EOPNOTSUPP);
  EXPECT_EQ(device.place(Pages(1, PROT_READ).at()), EFAULT);
}

TEST_F(Module, AnotherProcessLearnsNothingThroughTheDescriptor) {
  const Pages mapped(1, PROT_READ, MAP_SHARED, device.fd);
  ASSERT_EQ(device.watch(pages.all(), 1), 0);
  pages.discard(0);
  ASSERT_EQ(load(mapped), 2U);
  in_child([&] {
    EXPECT_EQ(load(mapped), 0U);
    EXPECT_TRUE(device.events().empty());
    EXPECT_EQ(errno, EPERM);
    EXPECT_FALSE(readable(device.fd));
    EXPECT_EQ(device.unwatch(1), EPERM);
    EXPECT_EQ(mmap(nullptr, kPage, PROT_READ, MAP_SHARED, device.fd, 0), MAP_FAILED);
    EXPECT_EQ(fcntl(device.fd, F_SETFL, O_NONBLOCK | O_ASYNC), -1);
  });
  EXPECT_EQ(device.events().size(), 1U);
}

void set_limit(uint64_t most) { std::ofstream("/sys/module/pindown/parameters/max_watches") << most; }

TEST_F(Module, CacheEvictsAtTheLimitAndGoesOnKeeping) {
  const uint64_t usual = device.info().max_watches;
  set_limit(2);
  in_child([&] {
    MockBackend mock;
    become_unprivileged(1 << 20);
    Cache cache(mock.backend(), {PINDOWN_MONITOR_MODULE});
    for (size_t page = 0; page < 8; page += 2) {
      EXPECT_FALSE(hits(cache, pages.span(page)));
      EXPECT_TRUE(hits(cache, pages.span(page)));
    }
    EXPECT_EQ(cache.stats().evictions, 2U);
  });
  set_limit(usual);
}

// A process's first watch locks each of its mappings, and gives up if a signal is pending.
TEST_F(Module, FirstWatchIsRestartedAfterASignal) {
  for (int round = 0; round < 10; ++round) {
    in_child([&] {
      const Pages many(2000);
      for (size_t page = 0; page < 2000; page += 2) mprotect(many.at(page), kPage, PROT_READ);
      const Device own;
      signal(SIGUSR1, [](int) {});  // with SA_RESTART
      std::atomic<int> sent = 0;
      const std::jthread sender = meanwhile([&, self = pthread_self()] {
        pthread_kill(self, SIGUSR1);
        ++sent;
        std::this_thread::sleep_for(std::chrono::microseconds(500));
      });
      while (sent == 0) std::this_thread::yield();
      EXPECT_EQ(own.watch(pages.all(), 1), 0);
    });
  }
}

TEST_F(Module, LimitsEachUsersWatchesOverAllMonitors) {
  const uint64_t usual = device.info().max_watches;
  set_limit(2);
  in_child([&] {
    become_unprivileged(1 << 20);
    const Device first;
    const Device second;
    EXPECT_EQ(first.watch(pages.all(), 1) | second.watch(pages.all(), 1), 0);
    EXPECT_EQ(first.watch(pages.all(), 2), ENOSPC);
    EXPECT_EQ(second.unwatch(1) | first.watch(pages.all(), 2), 0);
  });
  set_limit(usual);
}

TEST_F(Module, StructsGrowAtTheEnd) {
  std::array<uint64_t, 5> longer{1, number(pages.at()), kPage, 0, 0};
  constexpr unsigned long kLonger = _IOW(PINDOWN_IOCTL_TYPE, 1, decltype(longer));
  EXPECT_EQ(device.call(kLonger, longer), 0);
  EXPECT_EQ(device.call(kLonger, longer), EEXIST);
  longer[4] = 1;
  EXPECT_EQ(device.call(kLonger, longer), E2BIG);
  EXPECT_EQ(device.call(_IOW(PINDOWN_IOCTL_TYPE, 1, uint64_t), longer), EINVAL);
  EXPECT_EQ(device.call(_IOW(PINDOWN_IOCTL_TYPE, 99, uint64_t), longer), ENOTTY);
}

// Sizes, numbers and fields that are wrong, with every pointer aimed at memory of the test's own.
void malformed_call(const Device& device, std::mt19937_64& random) {
  const Pages scratch(1);
  const std::array<uint64_t, 7> values{
      0, 1, kPage, UINT64_MAX, UINT64_MAX - kPage, 1ULL << 63, number(scratch.at(1))};
  std::array<uint64_t, 16> words{};
  for (size_t i = 0; i < 4; ++i) words.at(i) = values.at(random() % values.size());
  const size_t size = random() % 2 == 0 ? 32 : random() % sizeof(words);
  const unsigned long request = _IOC(random() % 4, PINDOWN_IOCTL_TYPE, random() % 5, size);
  ioctl(device.fd, request, random() % 8 == 0 ? nullptr : words.data());
}

void stress(const Device& shared, uint64_t seed) {
  std::mt19937_64 random(seed);
  for (int round = 0; round < 150; ++round) {
    const Pages own(8);
    auto brief = std::make_unique<Device>();
    const size_t page = random() % 8;
    ASSERT_EQ(brief->watch(own.span(page), 1) | shared.watch(own.all(), seed), 0);
    std::jthread unmapper(
        [&] { EXPECT_EQ(mmap(own.at(), 8 * kPage, kReadWrite, kAnonymous | MAP_FIXED, -1, 0), own.at()); });
    for (int i = 0; i < 10; ++i) malformed_call(Device(), random);
    std::ignore = shared.events();
    if (random() % 20 == 0) {
      const pid_t child = fork();
      if (child == 0) _exit(Device().watch(own.all(), 1));  // exits with its watch in place
      waitpid(child, nullptr, 0);
    }
    if (random() % 2 == 0) brief.reset();  // while the pages may be going
    unmapper.join();
    ASSERT_TRUE(!brief || brief->events().size() == 1) << "a change was lost";
    ASSERT_EQ(shared.unwatch(seed), 0);
  }
}

TEST_F(Module, SeededStressEndsWithNoLossOrLeak) {
  const uint64_t before = device.info().watches;
  {
    std::vector<std::jthread> threads;
    for (uint64_t seed = 1; seed <= 4; ++seed) threads.emplace_back(stress, std::cref(device), seed);
  }
  EXPECT_EQ(device.info().watches, before);
}

}  // namespace
}  // namespace pindown::test
