// The contract with a backend.
#include <latch>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

using Backends = WithMock;

TEST_F(Backends, PinRegionGetsARequestAndReturnsItsOwnErrorText) {
  static pindown_pin_request seen;
  pindown_backend backend = plain_backend(nullptr, nullptr, [](auto...) {});
  backend.pin_region = [](void*, const pindown_pin_request* request, void** handle, const char** text) {
    seen = *request;
    *handle = request->addr;
    *text = "the device is on fire";
    return request->iova == 0 ? -EIO : 0;
  };
  Cache own(backend);
  const Pages pages(2);
  EXPECT_EQ(own.acquire({pages.at() + 8, kPage}, kWrite, {.iova = kPage + 8}).handle(), pages.at());
  EXPECT_EQ(std::tuple(seen.struct_size, seen.length, seen.iova, seen.access),
            std::tuple(sizeof(seen), 2 * kPage, kPage, PINDOWN_ACCESS_LOCAL_WRITE));
  pindown_region* region = nullptr;
  EXPECT_TRUE(refused(pindown_acquire_iova(own.get(), pages.at(), 1, 0, 0, &region), EIO, "on fire"));
}

TEST_F(Backends, QuestionAboutKeepingSeesTheRegion) {
  pindown_backend backend = mock.backend();
  backend.why_not_keep_region = [](void* self, const pindown_pin_request* request, void* handle) {
    EXPECT_EQ(static_cast<MockBackend*>(self)->behind(handle).address, request->addr);
    return request->length > kPage ? "it is long" : nullptr;
  };
  Cache own(backend);
  const Pages pages(8);
  for (const bool again : {false, true}) {
    EXPECT_EQ(hits(own, pages.span(0)), again);
    EXPECT_FALSE(hits(own, pages.span(4, 2)));
  }
  EXPECT_STREQ(own.stats().uncached_reason, "it is long");
}

TEST_F(Backends, NeitherRoundingNorMergingPassesTheLongestRegistration) {
  pindown_backend backend = mock.backend();
  backend.max_length = 4 * kPage;
  mock.on_pin = [](const MockBackend::Pin& pin) { return pin.length > 4 * kPage ? -E2BIG : 0; };
  Cache own(backend);
  const Pages pages(16);
  EXPECT_FALSE(hits(own, {pages.at() + 16, 4 * kPage}));
  EXPECT_TRUE(hits(own, {pages.at() + 16, 4 * kPage}));
  EXPECT_TRUE(hits(own, pages.span(1, 3)));
  EXPECT_FALSE(hits(own, {pages.at() + 15, 1}));
  EXPECT_FALSE(hits(own, {pages.at(4) + 16, 1}));
  pages.discard(4);
  EXPECT_FALSE(hits(own, pages.span(1, 3)));
  EXPECT_EQ(own.stats().failures, 0U);
}

TEST_F(Backends, UnknownFlagsAreRefused) {
  pindown_backend backend = mock.backend();
  backend.flags = 1 << 20;
  pindown_cache* made = nullptr;
  EXPECT_TRUE(refused(pindown_cache_create(&backend, nullptr, &made), EINVAL, "flags has unknown bits"));
}

TEST_F(Backends, CopyOfABuiltInOneGetsTheCallsThatItReplaced) {
  static pindown_backend inner;
  static int pins;
  Uring uring;
  pindown_backend copy = inner = uring.backend();
  pins = 0;
  copy.pin = [](auto... arguments) { return ++pins, inner.pin(arguments...); };
  Cache own(copy);
  const Pages pages(1);
  hits(own, pages.all());
  EXPECT_EQ(pins, 1);
}

TEST_F(Backends, LateUnpinsCountAgainstAHardBudgetAndStopEviction) {
  static uint64_t held_back;
  static bool stuck;
  held_back = 0;
  stuck = true;
  pindown_backend backend = mock.backend();
  backend.still_pinned = [](void*, int) { return stuck ? held_back : 0; };
  mock.on_unpin = [] { held_back += kPage; };
  Cache own(backend, {.max_bytes = 4 * kPage});
  const Pages pages(16);
  for (size_t page = 0; page < 8; page += 2) hits(own, pages.span(page));
  pindown_region* region = nullptr;
  for (int tries = 0; tries < 3; ++tries)
    EXPECT_TRUE(refused(pindown_acquire(own.get(), pages.at(10), 1, 0, &region), ENOMEM, "the kernel holds"));
  EXPECT_EQ(mock.live(), 3U);
  EXPECT_EQ(own.stats().bytes, 4 * kPage);
  stuck = false;
  hits(own, pages.span(10));
  EXPECT_EQ(mock.live(), 4U);
}

TEST_F(Backends, OneLateUnpinDoesNotStopEvictionThatWorks) {
  pindown_backend backend = mock.backend();
  backend.still_pinned = [](void*, int) -> uint64_t { return kPage; };
  Cache own(backend, {.max_bytes = 8 * kPage});
  const Pages pages(60);
  for (size_t page = 0; page < 60; page += 3) EXPECT_FALSE(hits(own, pages.span(page, 2)));
  EXPECT_EQ(own.stats().bytes, 7 * kPage);
}

TEST_F(Backends, RequestLongerThanTheLongestRegistrationEvictsNothing) {
  pindown_backend backend = mock.backend();
  backend.max_length = 4 * kPage;
  Cache own(backend, {.max_bytes = 6 * kPage});
  const Pages pages(16);
  hits(own, pages.span(0, 4));
  pindown_region* region = nullptr;
  EXPECT_TRUE(refused(pindown_acquire(own.get(), pages.at(8), 5 * kPage, 0, &region), E2BIG, "at most"));
  EXPECT_EQ(mock.live(), 1U);
}

TEST_F(Backends, EvictionFollowsWhatTheBackendLacksNow) {
  const Pages pages(400);
  for (size_t page = 0; page < 200; page += 2) hits(cache, pages.span(page));
  size_t tries = 0;
  mock.on_pin = [&](const MockBackend::Pin& pin) {
    ++tries;
    return mock.live() >= 100 ? -ENOSPC : mock.bytes() + pin.length > 130 * kPage ? -ENOMEM : 0;
  };
  hits(cache, pages.span(300, 100));
  EXPECT_EQ(tries, 3U);
}

TEST_F(Backends, OneThatThePinLimitDoesNotBindGetsRoomForLargerRequests) {
  in_child([&] {
    become_unprivileged(8 * kPage);
    const Pages pages(32);
    mock.on_pin = [&](const MockBackend::Pin& pin) {
      return mock.bytes() + pin.length > 16 * kPage ? -ENOMEM : 0;
    };
    hits(cache, pages.span(0, 4));
    hits(cache, pages.span(16, 14));
    EXPECT_EQ(mock.bytes(), 14 * kPage);
  });
}

TEST_F(Backends, RetriesEndThoughOtherRegionsKeepComing) {
  const Pages pages(1024);
  size_t tries = 0;
  mock.on_pin = [&](const MockBackend::Pin& pin) {
    if (pin.length == kPage) return 0;
    std::jthread([&] { cache.acquire(pages.span(0), kWrite).reset(); }).join();
    return ++tries < 1'000 ? -ENOMEM : 0;
  };
  pindown_region* region = nullptr;
  EXPECT_EQ(pindown_acquire(cache.get(), pages.at(2), 100 * kPage, 0, &region), -ENOMEM);
  EXPECT_LE(tries, 33U);
}

TEST_F(Backends, FlushWaitsForItsOwnRegionsAndNoOthers) {
  const Pages pages(8);
  hits(cache, pages.span(0));
  hits(cache, pages.span(4));
  std::latch unpinning(1);
  std::atomic<bool> first = true;
  std::atomic<bool> go_on = false;
  mock.on_unpin = [&] {
    if (!first.exchange(false)) return;
    unpinning.count_down();
    EXPECT_TRUE(eventually([&] { return go_on.load(); })) << "the other flush waited for this region";
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  };
  const std::jthread slow([&] { cache.flush(pages.span(0)); });
  unpinning.wait();
  cache.flush(pages.span(4));
  go_on = true;
  cache.flush(pages.span(0));
  EXPECT_EQ(mock.live(), 0U);
}

TEST_F(Backends, SizeThatEndsInsideAFieldIsRefused) {
  pindown_backend backend = plain_backend(nullptr, nullptr, nullptr);
  backend.struct_size = offsetof(pindown_backend, keys) + 4;
  pindown_cache* made = nullptr;
  EXPECT_TRUE(refused(pindown_cache_create(&backend, nullptr, &made), EINVAL, "struct_size"));
}

TEST_F(Backends, WrapperInheritsABuiltInOnesFlagsAndTexts) {
  Uring uring;
  static pindown_backend inner;
  inner = uring.backend();
  ASSERT_EQ(pindown_backend_expand(&inner), 0);
  EXPECT_NE(inner.flags & PINDOWN_BACKEND_LONG_TERM_PINS, 0U);
  pindown_backend wrapper = inner;
  wrapper.pin = nullptr;
  wrapper.pin_region = [](void* context, const pindown_pin_request* request, void** handle,
                          const char** text) { return inner.pin_region(context, request, handle, text); };
  wrapper.unpin = [](void* context, void* handle) { inner.unpin(context, handle); };
  Cache wrapped(wrapper);
  const Pages constant(1, PROT_READ);
  pindown_region* region = nullptr;
  EXPECT_TRUE(refused(pindown_acquire(wrapped.get(), constant.at(), 1, 0, &region), EFAULT, "writable"));
}

}  // namespace
}  // namespace pindown::test
