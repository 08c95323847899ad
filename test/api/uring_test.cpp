// The io_uring backend.
#include <thread>

#include "support/support.hpp"

namespace pindown::test {
namespace {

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

TEST(Uring, DestroyIsNoCancellationPoint) {
  if (SANITIZED) GTEST_SKIP() << "sanitizers do not follow a cancellation's unwinding";
  int reached = 0;
  std::jthread([&] {
    pthread_cancel(pthread_self());
    {
      Uring ring;
      const Pages pages(1);
      Cache(ring).acquire(pages.all(), kWrite).reset();
    }
    ++reached;
    pthread_testcancel();
    ++reached;
  }).join();
  EXPECT_EQ(reached, 1);
}

TEST(Uring, RingThatServesOneThreadSaysSoAndLosesNoPin) {
  in_child([] {
    constexpr size_t kLimit = 4 << 20;
    become_unprivileged(kLimit);
    io_uring ring{};
    ASSERT_EQ(io_uring_queue_init(4, &ring, IORING_SETUP_SINGLE_ISSUER), 0);
    Uring uring(&ring);
    Cache cache(uring, {.max_bytes = PINDOWN_UNLIMITED});
    const Pages pages(kLimit / 4 * 3 / kPage);
    madvise(pages.at(), pages.all().size(), MADV_NOHUGEPAGE);
    cache.acquire(pages.all(), kWrite).reset();
    std::jthread([&] {
      cache.flush();
      pindown_region* region = nullptr;
      EXPECT_TRUE(refused(pindown_acquire(cache.get(), pages.at(), 1, 0, &region), EEXIST, "one thread"));
    }).join();
    EXPECT_TRUE(cache.acquire(pages.all(), kWrite)) << "the limit has room for only one such pin";
  });
}

// From 2.4, liburing then names the ring by an index that only the registering thread has.
TEST(Uring, RingWithARegisteredDescriptorServesEveryThread) {
  io_uring ring{};
  ASSERT_EQ(io_uring_queue_init(4, &ring, 0), 0);
  ASSERT_EQ(io_uring_register_ring_fd(&ring), 1);
  {
    Uring uring(&ring);
    Cache cache(uring);
    const Pages pages(1);
    std::jthread([&] { EXPECT_NO_THROW(cache.acquire(pages.all(), kWrite).reset()); }).join();
  }
  io_uring_queue_exit(&ring);
}

TEST(Uring, OutlivesARingThatWasClosedFirst) {
  io_uring ring{};
  ASSERT_EQ(io_uring_queue_init(4, &ring, 0), 0);
  pindown_uring* uring = nullptr;
  ASSERT_EQ(pindown_uring_create(&ring, 8, &uring), 0);
  io_uring_queue_exit(&ring);
  pindown_uring_destroy(uring);
}

TEST(Uring, PinsExactlyOneGibibyteAtAnyAddress) {
  if (geteuid() != 0) GTEST_SKIP() << "it needs root, to pin 1 GiB";
  loopback::UringChannel channel;
  Cache cache(channel.backend(), {.max_bytes = PINDOWN_UNLIMITED});
  constexpr size_t kGiB = size_t{1} << 30;
  const Pages pages(kGiB / kPage + 1);
  madvise(pages.at(), kGiB, MADV_HUGEPAGE);
  const std::span buffer = pages.all().subspan(16, kGiB);
  EXPECT_FALSE(hits(cache, buffer));
  EXPECT_TRUE(sends_fresh(cache, channel, buffer.last(100)));
  EXPECT_EQ(cache.stats().pins, 1U);
}

// A read of an empty pipe into a fixed buffer. Before Linux 6.13 it holds back the ring's later unpins.
class PendingRead : public testing::Test {
 protected:
  static constexpr size_t kMiB = 1 << 20;

  void SetUp() override {
    ASSERT_EQ(pipe(ends_.data()), 0);
    ASSERT_EQ(io_uring_queue_init(4, &ring, 0), 0);
  }
  void TearDown() override {
    io_uring_queue_exit(&ring);
    for (const int end : ends_) close(end);
  }
  void start(io_uring& on, const Registration& into) {
    io_uring_prep_read_fixed(io_uring_get_sqe(&on), ends_[0], reinterpret_cast<void*>(into.iova()), 1, 0,
                             static_cast<int>(into.lkey()));
    ASSERT_EQ(io_uring_submit(&on), 1);
  }
  void complete() {
    ASSERT_EQ(write(ends_[1], "x", 1), 1);
    io_uring_cqe* completion = nullptr;
    ASSERT_EQ(io_uring_wait_cqe(&ring, &completion), 0);
    EXPECT_EQ(completion->res, 1);
    io_uring_cqe_seen(&ring, completion);
  }

  io_uring ring{};
  const Pages target{1};

 private:
  std::array<int, 2> ends_{};
};

TEST_F(PendingRead, HardBudgetAndStatisticsCountWhatTheKernelDoes) {
  ASSERT_TRUE(eventually([] { return status_bytes("VmPin") == 0; }));
  Uring uring(&ring);
  Cache cache(uring, {.max_bytes = 4 * kMiB});
  const Pages pages(kMiB / kPage);
  madvise(pages.at(), kMiB, MADV_NOHUGEPAGE);
  const Registration held = cache.acquire(target.all(), kWrite);
  start(ring, held);
  std::error_code error;
  for (int round = 0; round < 16 && !error; ++round) {
    cache.acquire(pages.all(), kWrite, error).reset();
    cache.flush(pages.all());
  }
  const size_t ours = 4 * kPage;  // the markers
  EXPECT_LE(status_bytes("VmPin"), 4 * kMiB + ours);
  EXPECT_LE(status_bytes("VmPin"), cache.stats().bytes + ours);
  EXPECT_TRUE(!error || refused(-error.value(), ENOMEM, "pending requests"));
  EXPECT_EQ(io_uring_cq_ready(&ring), 0U) << "the program got a completion that it did not ask for";

  complete();
  EXPECT_TRUE(eventually([&] { return cache.stats().bytes == kPage; }));
  EXPECT_TRUE(cache.acquire(pages.all(), kWrite));
}

TEST_F(PendingRead, DoesNotBlockTheBackendsEnd) {
  for (io_uring* given : {&ring, static_cast<io_uring*>(nullptr)}) {
    Uring uring(given);
    Cache cache(uring);
    start(*uring.ring(), cache.acquire(target.all(), kWrite));
  }
  ASSERT_EQ(io_uring_cq_ready(&ring), 0U);
}

TEST(Uring, NamesWhatItCannotPin) {
  Uring uring;
  Cache cache(uring);
  const Pages constant(1, PROT_READ);
  const Pages huge((size_t{1} << 30) / kPage + 1);
  pindown_region* region = nullptr;
  EXPECT_TRUE(refused(pindown_acquire(cache.get(), constant.at(), 1, 0, &region), EFAULT, "writable"));
  EXPECT_TRUE(
      refused(pindown_acquire(cache.get(), huge.at(), huge.all().size(), 0, &region), E2BIG, "1 GiB"));
}

}  // namespace
}  // namespace pindown::test
