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
