// What middleware needs beside acquire and release: lookups, more references, its own data, and word of ends.
#include <fcntl.h>

#include <pindown/space.hpp>

#include "support/mock_backend.hpp"
#include "tool/check/memory.hpp"

namespace pindown::test {
namespace {

class Calls : public testing::Test, public Listener {
 protected:
  Calls() { cache.listen(*this); }
  void ended(const pindown_region* region, pindown_end_cause cause) noexcept override {
    mock.behind(pindown_region_handle(region));  // its key must still work
    const std::lock_guard locked(mutex);
    causes.push_back(cause);
  }
  void unpinning(const pindown_region* region) noexcept override {
    const std::lock_guard locked(mutex);
    data_at_unpin.push_back(pindown_region_data(region));
  }
  using Causes = std::vector<pindown_end_cause>;

  std::mutex mutex;
  Causes causes;
  std::vector<void*> data_at_unpin;
  const Pages pages{16};
  MockBackend mock;
  Cache cache{mock.backend(), {.max_bytes = PINDOWN_UNLIMITED}};
};

TEST_F(Calls, ListenerHearsOfEachEndOnceWithItsCause) {
  hits(cache, pages.span(0));
  hits(cache, pages.span(0, 2));
  pages.discard(0);
  hits(cache, pages.span(4));
  ASSERT_EQ(pindown_evict(cache.get()), 0);
  hits(cache, pages.span(4));
  cache.flush();
  cache.acquire(pages.span(4), kWrite, {.exact = true}).reset();
  const Registration held = cache.acquire(pages.span(4), kWrite);
  cache = Cache(mock.backend());
  EXPECT_EQ(causes, (Causes{PINDOWN_END_MERGED, PINDOWN_END_CHANGED, PINDOWN_END_EVICTED, PINDOWN_END_FLUSHED,
                            PINDOWN_END_NOT_KEPT, PINDOWN_END_FLUSHED}));
  EXPECT_EQ(data_at_unpin.size(), 6U);
}

TEST_F(Calls, HeldRegionEndsAtTheChangeAndIsUnpinnedAtItsRelease) {
  Registration held = cache.acquire(pages.span(0), kWrite);
  EXPECT_TRUE(held.kept() && held.valid());
  pages.unmap_and_refill(0);
  EXPECT_FALSE(held.valid());
  EXPECT_TRUE(held.kept());
  EXPECT_EQ(std::pair(causes, data_at_unpin.size()), std::pair(Causes{PINDOWN_END_CHANGED}, size_t{0}));
  held.reset();
  EXPECT_EQ(std::tuple(causes.size(), data_at_unpin.size(), mock.live()), std::tuple(1, 1, 0));

  const Registration unwatched = cache.acquire(pages.span(0), kWrite, {.exact = true});
  EXPECT_FALSE(unwatched.kept() || unwatched.valid());
}

TEST_F(Calls, LastReleaseNoticesAChangeByItself) {
  const check::MappedFile file = check::map_tmpfs_file();
  for (const bool after_a_hit : {false, true}) {
    for (char* at : {pages.at(), file.at}) {
      if (after_a_hit) hits(cache, {at, kPage});
      Registration held = cache.acquire({at, kPage}, kWrite);
      ASSERT_EQ(at != file.at ? madvise(at, kPage, MADV_DONTNEED)
                              : ftruncate(file.file, 0) | ftruncate(file.file, 1 << 16),
                0);
      held.reset();
      if (at == file.at) cache.progress();  // no hook sees a truncation
      EXPECT_EQ(mock.live(), 0U);
    }
  }
}

TEST_F(Calls, EveryRegionEndsOnceWhileThreadsShareAndChangeThem) {
  {
    const auto use = [&] {
      const Registration held = cache.acquire(pages.span(0), kWrite);
      Registration second = held.share();
      std::jthread([&] { mock.behind(second.share().handle()); }).join();
    };
    const std::array users{meanwhile(use), meanwhile(use)};
    for (int round = 0; round < 300; ++round) cache.flush(), std::this_thread::yield();
  }
  cache.flush();
  EXPECT_EQ(std::tuple(causes.size(), data_at_unpin.size(), mock.live()),
            std::tuple(mock.pins(), mock.pins(), 0));
}

TEST_F(Calls, ChildHearsNothingOfItsParentsRegions) {
  Registration held = cache.acquire(pages.span(0), kWrite);
  in_child([&] {
    EXPECT_FALSE(held.valid());
    held.reset();
    cache.flush();
    EXPECT_TRUE(causes.empty() && data_at_unpin.empty());
  });
}

// It stays in `ended` until it is let go.
struct SlowListener : Listener {
  void ended(const pindown_region* /*region*/, pindown_end_cause /*cause*/) noexcept override {
    inside = true;
    eventually([this] { return may_return.load(); });
  }
  std::atomic<bool> inside = false;
  std::atomic<bool> may_return = false;
};

TEST_F(Calls, CacheMayEndOrForkWhileAnotherCachesThreadIsInItsListener) {
  pindown_backend backend = mock.backend();
  backend.flags |= PINDOWN_BACKEND_UNPINS_ANYWHERE;
  SlowListener slow;
  std::optional<Cache> ending(backend);
  Cache needy(backend);
  ending->listen(slow);
  Registration held = ending->acquire(pages.span(0), kWrite);
  pages.discard(0);
  mock.on_pin = [&](const MockBackend::Pin&) { return slow.inside ? 0 : -ENOMEM; };
  const std::jthread asking([&] {
    std::error_code error;
    needy.acquire(pages.span(4), kWrite, error).reset();
  });
  ASSERT_TRUE(eventually([&] { return slow.inside.load(); }));
  if (!SANITIZED) in_child([&] { ending.reset(), held.reset(); });  // the child leaks the cache
  const std::jthread letting_go(
      [&] { std::this_thread::sleep_for(std::chrono::milliseconds(20)), slow.may_return = true; });
  ending.reset();
  EXPECT_EQ(held.handle(), nullptr);
}

TEST_F(Calls, LookupRegistersNothingAndIsNeverStale) {
  EXPECT_FALSE(cache.lookup(pages.span(0), kWrite));
  hits(cache, pages.span(0, 2));
  hits(cache, pages.span(4), kWrite, {.iova = 0});
  EXPECT_TRUE(cache.lookup(pages.span(1), kRead));
  EXPECT_TRUE(cache.lookup(pages.span(4), kRead, 0));
  EXPECT_FALSE(cache.lookup(pages.span(1, 2), kRead) || cache.lookup(pages.span(1), Access::remote_read));
  pages.discard(0);
  EXPECT_FALSE(cache.lookup(pages.span(1), kRead));
  EXPECT_EQ(std::tuple(cache.stats().hits, cache.stats().misses, mock.pins()), std::tuple(2, 2, 2));
}

TEST_F(Calls, SecondReferenceOutlivesTheFirstAndTheCache) {
  Registration first = cache.acquire(pages.span(0), kWrite);
  Registration second = first.share();
  cache.flush();
  first.reset();
  first = second.share();
  second.reset();
  EXPECT_EQ(mock.live(), 1U);
  cache = Cache(mock.backend());
  second = first.share();
  first.reset();
  EXPECT_EQ(second.handle(), nullptr);
}

TEST_F(Calls, IovecsAreAcquiredAllOrNothing) {
  const std::array buffers{iovec{pages.at(0), 10}, iovec{nullptr, 0}, iovec{pages.at(4), 10}};
  mock.on_pin = [&](const MockBackend::Pin& pin) { return pin.address == pages.at(4) ? -EIO : 0; };
  std::array<pindown_region*, 3> regions{};
  EXPECT_TRUE(refused(pindown_acquire_iov(cache.get(), buffers.data(), 3, 0, regions.data()), EIO,
                      "buffer 2: cannot register"));
  EXPECT_EQ(regions, decltype(regions){});
  cache.flush();
  EXPECT_EQ(mock.live(), 0U);
  mock.on_pin = nullptr;
  const std::vector<Registration> held = cache.acquire_all(buffers, kRead);
  EXPECT_EQ(std::tuple(held[0].size(), held[1].get(), mock.behind(held[2].handle()).address),
            std::tuple(10, nullptr, pages.at(4)));
}

TEST_F(Calls, CallersDataStaysWithItsRegionAndNoLaterOne) {
  int first = 0;
  int second = 0;
  EXPECT_TRUE(cache.acquire(pages.span(0), kWrite).set_data(&first));
  EXPECT_FALSE(cache.acquire(pages.span(0), kWrite).set_data(&second));
  EXPECT_EQ(cache.acquire(pages.span(0), kWrite).data(), &first);
  pages.discard(0);
  EXPECT_EQ(cache.acquire(pages.span(0), kWrite).data(), nullptr);
  EXPECT_EQ(data_at_unpin, std::vector<void*>{&first});
}

TEST_F(Calls, BadInputIsRefused) {
  const Registration held = cache.acquire(pages.span(0), kWrite);
  auto* region = const_cast<pindown_region*>(held.get());
  pindown_region* found = region;
  const pindown_listener listener = plain();
  EXPECT_TRUE(refused(pindown_cache_listen(cache.get(), &listener), EBUSY, "already"));
  EXPECT_TRUE(refused(pindown_cache_listen(cache.get(), nullptr), EINVAL, "NULL"));
  EXPECT_TRUE(refused(pindown_lookup(cache.get(), pages.at(), 0, 0, &found), EINVAL, "zero"));
  EXPECT_TRUE(refused(pindown_lookup(cache.get(), pages.at(9), 1, 0, &found), ENOENT, "no region"));
  EXPECT_EQ(found, nullptr);
  EXPECT_TRUE(refused(pindown_lookup_iova(cache.get(), pages.at(), 1, 1, 0, &found), EINVAL, "offset"));
  for (const auto call : {pindown_hold, pindown_region_valid}) {
    EXPECT_TRUE(refused(call(nullptr, region), EINVAL, "cache is NULL"));
    EXPECT_TRUE(refused(call(cache.get(), nullptr), EINVAL, "region is NULL"));
  }
  EXPECT_TRUE(refused(pindown_region_set_data(cache.get(), region, nullptr), EINVAL, "NULL"));
  EXPECT_TRUE(refused(pindown_acquire_iov(cache.get(), nullptr, 1, 0, &found), EINVAL, "NULL"));
  EXPECT_EQ(pindown_acquire_iov(cache.get(), nullptr, 0, 0, nullptr), 0);
  EXPECT_EQ(
      std::tuple(pindown_region_kept(nullptr), pindown_region_data(nullptr), pindown_region_memory(nullptr)),
      std::tuple(0, nullptr, PINDOWN_MEMORY_HOST));
}

TEST_F(Calls, OnDemandRegionsAreNotChargedAsPinned) {
  pindown_backend backend = mock.backend();
  backend.modes = backend.on_demand_modes = PINDOWN_ACCESS_ON_DEMAND;
  Cache small(backend, {.max_bytes = 2 * kPage});
  EXPECT_FALSE(hits(small, pages.all(), Access::on_demand));
  for (size_t page = 0; page < 16; page += 2) EXPECT_FALSE(hits(small, pages.span(page), kRead));
  EXPECT_TRUE(hits(small, pages.all(), Access::on_demand));
  EXPECT_EQ(small.stats().bytes, 2 * kPage);
  backend.modes = 0;
  EXPECT_THROW(Cache{backend}, Error);
}

TEST(Version, MacrosAreTheLibrarys) {
  static_assert(PINDOWN_VERSION_AT_LEAST(0, 2) && !PINDOWN_VERSION_AT_LEAST(PINDOWN_VERSION_MAJOR + 1, 0));
  EXPECT_EQ(pindown_version(), std::to_string(PINDOWN_VERSION_MAJOR) + "." +
                                   std::to_string(PINDOWN_VERSION_MINOR) + "." +
                                   std::to_string(PINDOWN_VERSION_PATCH));
}

TEST(SingleIssuer, FlushUnpinsWhatAnotherThreadCouldNot) {
  io_uring ring{};
  if (io_uring_queue_init(4, &ring, IORING_SETUP_SINGLE_ISSUER) != 0) GTEST_SKIP() << "it needs Linux 6.0";
  {
    Uring uring(&ring, 8);
    Cache cache(uring);
    const Pages pages(64);
    const size_t before = status_bytes("VmPin");
    cache.acquire(pages.all(), kWrite).reset();
    pages.discard(0);
    std::jthread([&] { EXPECT_EQ(cache.stats().bytes, 64 * kPage); }).join();
    cache.flush();
    EXPECT_TRUE(eventually([&] { return status_bytes("VmPin") == before; }));
    EXPECT_TRUE(eventually([&] { return cache.stats().bytes == 0; }));
  }
  io_uring_queue_exit(&ring);
}

// Two slots that are neighbours in the guest and on the host.
class Slots : public testing::Test {
 protected:
  Slots() {
    for (const size_t slot : {0, 1}) space.add_slot(kGuest + 4 * slot * kPage, host.span(4 * slot, 4));
  }
  bool hit(size_t page, size_t count = 1) {
    const size_t before = mock.pins();
    space.acquire(kGuest + page * kPage, count * kPage, kWrite).reset();
    return mock.pins() == before;
  }
  static void count(void* calls) { ++*static_cast<int*>(calls); }

  static constexpr uint64_t kGuest = 1 << 20;
  const Pages host{8};
  MockBackend mock;
  int drained = 0;
  Space space{mock.backend()};
};

TEST_F(Slots, RegionReachesNoSlotThatItsRangeDoesNot) {
  EXPECT_FALSE(hit(0, 8));
  for (int round = 0; round < 2; ++round) {
    const Registration held = space.acquire(kGuest, 64, kWrite);
    EXPECT_LE(pindown_region_length(held.get()), 4 * kPage);
  }
  EXPECT_TRUE(hit(3, 2));
  EXPECT_EQ(std::pair(space.stats().hits, space.stats().misses), std::pair(uint64_t{2}, uint64_t{2}));
}

TEST_F(Slots, TranslationExactAcquireAndFlushTakeGuestAddresses) {
  EXPECT_EQ(static_cast<void*>(space.translate(kGuest + 5, 7 * kPage).data()), host.at() + 5);
  const Registration exact = space.acquire_exact(kGuest + 5, 10, kWrite);
  EXPECT_EQ(std::tuple(mock.behind(exact.handle()).iova, mock.behind(exact.handle()).length, exact.kept()),
            std::tuple(kGuest + 5, 10, false));
  for (const size_t page : {0, 3, 4}) hit(page);
  space.flush(kGuest + 3 * kPage, 100 * kPage);
  EXPECT_EQ(std::tuple(hit(0), hit(3), hit(4)), std::tuple(true, false, false));
}

TEST_F(Slots, DrainedComesAfterTheLastUnpin) {
  Registration held = space.acquire(kGuest, 1, kWrite);
  Registration exact = space.acquire_exact(kGuest + kPage, 1, kWrite);
  const Registration elsewhere = space.acquire(kGuest + 4 * kPage, 1, kWrite);
  space.drain_slot(kGuest, count, &drained);
  held.reset();
  EXPECT_EQ(drained, 0);
  exact.reset();
  EXPECT_EQ(std::pair(drained, mock.live()), std::pair(1, size_t{1}));

  space.add_slot(kGuest, host.span(0, 4));
  hit(0);
  space.drain_slot(kGuest, count, &drained);
  space.drain_slot(kGuest + 4 * kPage, count, &drained);
  EXPECT_EQ(drained, 2);
  space = Space(mock.backend());
  EXPECT_EQ(drained, 3);
}

TEST_F(Slots, DrainedIsNoCancellationPoint) {
  Registration held = space.acquire(kGuest, 1, kWrite);
  space.drain_slot(
      kGuest, [](void* calls) { pthread_testcancel(), count(calls); }, &drained);
  std::jthread([&] { pthread_cancel(pthread_self()), held.reset(); }).join();
  EXPECT_EQ(drained, 1);
}

TEST_F(Slots, PromiseIsForOneSlot) {
  const Pages shared(2, kReadWrite, MAP_SHARED | MAP_ANONYMOUS);
  for (const size_t page : {0, 1}) space.add_slot(page * kPage, shared.span(page));
  space.keep_shared(0);
  EXPECT_TRUE(space.acquire(0, 1, kWrite).kept());
  EXPECT_TRUE(space.acquire(kPage, 1, kWrite).kept());
  in_child([&] { madvise(shared.at(), 2 * kPage, MADV_REMOVE); });
  for (const size_t page : {0, 1}) EXPECT_TRUE(space.acquire(page * kPage, 1, kWrite).kept());
  EXPECT_EQ(space.stats().hits, have_module() ? 0U : 1U) << "only the promised slot goes unchecked";
}

TEST_F(Slots, BadInputIsRefused) {
  void* address = nullptr;
  pindown_region* region = nullptr;
  EXPECT_TRUE(refused(pindown_space_translate(space.get(), kGuest, 9 * kPage, &address), EFAULT, "no slot"));
  EXPECT_TRUE(refused(pindown_space_translate(space.get(), kGuest, 1, nullptr), EINVAL, "NULL"));
  EXPECT_TRUE(refused(pindown_space_acquire_exact(space.get(), 0, 1, 0, &region), EFAULT, "no slot"));
  EXPECT_TRUE(refused(pindown_space_flush(space.get(), kGuest, SIZE_MAX), EINVAL, "wrap"));
  EXPECT_TRUE(refused(pindown_space_keep_shared(space.get(), kGuest + 1), ENOENT, "no slot begins"));
  EXPECT_TRUE(refused(pindown_space_drain_slot(space.get(), kGuest, nullptr, nullptr), EINVAL, "NULL"));
  EXPECT_TRUE(refused(pindown_space_drain_slot(space.get(), 0, count, &drained), ENOENT, "no slot begins"));
  EXPECT_EQ(drained, 0);
}

TEST_F(WithMock, MergeEndsNoRegionWhoseKeyMayStillBeSent) {
  struct : Listener {
    void ended(const pindown_region* /*region*/, pindown_end_cause cause) noexcept override {
      causes.push_back(cause);
    }
    std::vector<pindown_end_cause> causes;
  } heard;
  const Pages pages(4);
  Cache own(mock.backend());
  own.listen(heard);
  Registration held = own.acquire(pages.span(1), kWrite);
  hits(own, pages.all());
  EXPECT_TRUE(heard.causes.empty());
  held.reset();
  own.flush();
  EXPECT_EQ(heard.causes.size(), 2U);
}

}  // namespace
}  // namespace pindown::test
