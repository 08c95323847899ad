// Several domains behind one acquire.
#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

class Domains : public testing::Test {
 protected:
  Cache make(const Options& options = {}) {
    return Cache::over_domains(std::array{mocks[0].backend(), mocks[1].backend(), mocks[2].backend()},
                               options);
  }
  [[nodiscard]] auto live() const { return std::tuple(mocks[0].live(), mocks[1].live(), mocks[2].live()); }
  int status_of_key(Cache& in, const Registration& held, unsigned domain) {
    Key key{};
    return pindown_region_key(in.get(), const_cast<pindown_region*>(held.get()), domain, &key);
  }

  const Pages pages{16};
  std::array<MockBackend, 3> mocks;
  Cache cache = make();
};

TEST_F(Domains, EachIsRegisteredAtItsFirstUseAndAllEndTogether) {
  for (int use = 0; use < 3; ++use) {
    const Registration held = cache.acquire(pages.span(0, 2), kWrite);
    EXPECT_EQ(held.key(0).handle, held.handle());
    EXPECT_EQ(mocks[2].behind(held.key(2).handle).length, 2 * kPage);
  }
  EXPECT_EQ(live(), std::tuple(1, 0, 1));
  EXPECT_EQ(std::tuple(cache.stats().pins, cache.stats().regions, cache.stats().bytes),
            std::tuple(2, 1, 4 * kPage));
  pages.discard(1);
  EXPECT_EQ(std::pair(cache.stats().unpins, cache.stats().bytes), std::pair(uint64_t{2}, uint64_t{0}));
  EXPECT_EQ(live(), std::tuple(0, 0, 0));
}

TEST_F(Domains, RealKeysCarryFreshBytesInEach) {
  std::array<loopback::UringChannel, 2> rails;
  Cache real = Cache::over_domains(std::array{rails[0].backend(), rails[1].backend()});
  for (char letter = 'a'; letter < 'e'; ++letter) {
    if (letter % 2 == 0) pages.unmap_and_refill(0);
    *pages.at() = letter;
    const Registration held = real.acquire({pages.at(), 1}, kRead);
    for (const unsigned rail : {0, 1})
      EXPECT_EQ(rails[rail].transmit({held.iova(), 1, held.key(rail).lkey}), std::string(1, letter));
  }
}

TEST_F(Domains, BudgetCountsEachPin) {
  Cache small = make({.max_bytes = 4 * kPage, .max_regions = 2});
  hits(small, pages.span(8));
  const Registration held = small.acquire(pages.span(0, 2), kWrite);
  EXPECT_EQ(status_of_key(small, held, 1), 0);
  EXPECT_EQ(live(), std::tuple(1, 1, 0));
  EXPECT_TRUE(refused(status_of_key(small, held, 2), E2BIG, "PINDOWN_MAX_BYTES"));
}

TEST_F(Domains, FullDomainEvictsAndABrokenOneLeaksNothing) {
  mocks[1].on_pin = [&](const MockBackend::Pin&) { return mocks[1].live() == 1 ? -ENOSPC : 0; };
  mocks[2].on_pin = [](const MockBackend::Pin&) { return -EFAULT; };
  for (size_t page = 0; page < 8; page += 2)
    EXPECT_EQ(status_of_key(cache, cache.acquire(pages.span(page), kWrite), 1), 0);
  EXPECT_TRUE(refused(status_of_key(cache, cache.acquire(pages.span(6), kWrite), 2), EFAULT, "in domain 2"));
  EXPECT_EQ(std::pair(live(), cache.stats().bytes),
            std::pair(std::tuple<size_t, size_t, size_t>(), uint64_t{0}));
}

TEST_F(Domains, ChangedRegionGetsNoNewKey) {
  const Registration held = cache.acquire(pages.span(0), kWrite);
  pages.discard(0);
  EXPECT_TRUE(refused(status_of_key(cache, held, 1), ESTALE, "changed"));
  EXPECT_EQ(status_of_key(cache, cache.acquire(pages.span(0), kWrite, {.exact = true}), 1), 0);
}

TEST_F(Domains, EndedRegionShowsTheKeysThatItHasAndGetsNoMore) {
  const Registration held = cache.acquire(pages.span(0), kWrite);
  const Key made = held.key(1);
  cache.flush();
  EXPECT_TRUE(refused(status_of_key(cache, held, 2), ESTALE, "ended"));
  Key read{};
  auto* region = const_cast<pindown_region*>(held.get());
  EXPECT_EQ(pindown_region_key(nullptr, region, 1, &read), 0);
  EXPECT_EQ(read.handle, made.handle);
  EXPECT_TRUE(refused(pindown_region_key(nullptr, region, 2, &read), ENOENT, "no key"));
}

TEST_F(Domains, HeldRegionThatALargerOneCoversGetsKeysUntilItsMemoryChanges) {
  const Registration held = cache.acquire(pages.span(1), kWrite);
  hits(cache, pages.span(0, 4));
  EXPECT_EQ(mocks[1].behind(held.key(1).handle).address, pages.at(1));
  pages.discard(1);
  EXPECT_EQ(status_of_key(cache, held, 2), -ESTALE);
}

TEST_F(Domains, ThreadsThatAskAtOnceShareOnePin) {
  const Registration held = cache.acquire(pages.span(0), kWrite);
  mocks[1].on_pin = [&](const MockBackend::Pin&) {
    return std::this_thread::sleep_for(std::chrono::milliseconds(50)), 0;
  };
  void* other = nullptr;
  std::jthread thread([&] { other = held.key(1).handle; });
  void* own = held.key(1).handle;
  thread.join();
  EXPECT_EQ(std::tuple(own, mocks[1].pins(), cache.stats().bytes), std::tuple(other, 1, 2 * kPage));
}

TEST_F(Domains, BadInputIsRefused) {
  EXPECT_TRUE(refused(status_of_key(cache, cache.acquire(pages.span(0), kWrite), 3), EINVAL, "only 3"));
  EXPECT_TRUE(refused(status_of_key(cache, Registration(), 0), EINVAL, "NULL"));
  const pindown_backend backend = mocks[0].backend();
  std::vector backends(PINDOWN_MAX_DOMAINS + 1, &backend);
  pindown_cache* made = nullptr;
  for (const size_t count : {size_t{0}, backends.size()})
    EXPECT_TRUE(refused(pindown_cache_create_domains(backends.data(), count, nullptr, &made), EINVAL,
                        "from 1 to 64"));
  backends[1] = nullptr;
  EXPECT_TRUE(refused(pindown_cache_create_domains(backends.data(), 2, nullptr, &made), EINVAL, "NULL"));
}

}  // namespace
}  // namespace pindown::test
