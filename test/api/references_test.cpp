// References that a caller miscounts, that outlive their cache or their thread, or that are no real pins.
#include <fcntl.h>
#include <pindown/inline.h>
#include <sys/uio.h>

#include <latch>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

class References : public WithMock {
 protected:
  pindown_region* take(size_t page) {
    pindown_region* region = nullptr;
    EXPECT_EQ(pindown_acquire(cache.get(), pages.at(page), 1, 0, &region), 0);
    return region;
  }
  void give(pindown_region* region) { pindown_release(cache.get(), region); }
  pindown_inline_thread& own_part() {
    return *pindown_inline_own(reinterpret_cast<pindown_inline_cache*>(cache.get()));
  }

  const Pages pages{40'000};
};

TEST_F(References, ReleaseTooManyTakesNobodysLaterHold) {
  for (const bool is_unpinned : {false, true}) {
    for (const bool on_another_thread : {false, true}) {
      pindown_region* slip = take(0);
      give(slip);
      if (is_unpinned) cache.flush();
      pindown_region* other = take(2);
      on_another_thread ? std::jthread([&] { give(slip); }).join() : give(slip);
      pindown_region* again = take(0);
      cache.flush();
      EXPECT_EQ(mock.live(), 2U) << is_unpinned << on_another_thread;
      give(other);
      give(again);
      EXPECT_EQ(mock.live(), 0U);
    }
  }
}

TEST_F(References, OneThreadMayReleaseAllThatAnotherAcquires) {
  std::vector<pindown_region*> held(1000);
  std::ranges::generate(held, [&] { return take(0); });
  std::jthread([&] {
    for (pindown_region* region : std::span(held).subspan(1)) give(region);
    cache.flush();
    EXPECT_EQ(mock.live(), 1U);
    give(held[0]);
  }).join();
  EXPECT_EQ(mock.live(), 0U);
}

// The thread's counter stands for billions of acquires with no release.
TEST_F(References, CountThatWouldWrapStaysHeld) {
  in_child([&] {
    pindown_region* region = take(0);
    const char* entries = reinterpret_cast<pindown_inline_cache*>(cache.get())->entries;
    uint32_t& acquired =
        pindown_inline_count_at(&own_part(), reinterpret_cast<char*>(region) - entries)->acquired;
    acquired += 1U << 30;
    for (int i = 0; i < 65'536; ++i) take(0);
    acquired += (3U << 30) - 65'536 - 1;
    cache.flush();
    EXPECT_EQ(mock.live(), 1U);
  });
}

TEST_F(References, RegistrationMayOutliveItsCache) {
  const Registration held =
      Cache::over_domains(std::array{mock.backend(), mock.backend()}).acquire(pages.span(0), kWrite);
  EXPECT_EQ(std::tuple(held.handle(), held.valid(), held.share().lkey(), held.key(0).rkey),
            std::tuple(nullptr, false, 0, 0));
  EXPECT_THROW(std::ignore = held.key(1), Error);
  EXPECT_TRUE(held.set_data(this));
}

TEST_F(References, ThreadsThatHaveEndedLeaveTheirCountsAndNoMemory) {
  constexpr size_t kThreads = 40;
  for (size_t page = 0; page < 40'000; page += 2) give(take(page));
  std::array<pindown_region*, kThreads> held{};
  std::latch all(kThreads);
  std::vector<std::jthread> threads;
  for (size_t i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      give(take(2 * i));
      held.at(i) = take(2 * i);
      all.arrive_and_wait();
    });
  }
  threads.clear();
  const auto& parts = reinterpret_cast<pindown_inline_cache*>(cache.get())->threads;
  EXPECT_LE(std::ranges::count_if(parts, [](const auto& part) { return part.covered != 0; }), 5);
  EXPECT_EQ(cache.stats().hits, 2 * kThreads);
  cache.flush();
  EXPECT_EQ(mock.live(), kThreads);
  for (pindown_region* region : held) give(region);
}

TEST_F(References, ThreadGetsCountersOnceACrowdHasGoneOrInAChild) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer takes long to start so many threads";
  constexpr int kCrowd = 512;
  const auto has_counters = [&] { return give(take(0)), own_part().covered != 0; };
  std::latch arrived(kCrowd);
  std::latch leave(1);
  std::vector<std::jthread> crowd(kCrowd);
  std::ranges::generate(
      crowd, [&] { return std::jthread([&] { has_counters(), arrived.count_down(), leave.wait(); }); });
  arrived.wait();
  std::jthread([&] {
    EXPECT_FALSE(has_counters());
    in_child([&] { std::jthread([&] { EXPECT_TRUE(has_counters()); }).join(); });
    leave.count_down();
    crowd.clear();
    EXPECT_TRUE(has_counters());
  }).join();
}

// A pipe holds the page by plain reference, and `tee` shows what that has.
class PlainReferences : public testing::Test {
 protected:
  static pindown_backend backend() {
    pindown_backend piped = plain_backend(
        nullptr,
        [](void*, void* addr, size_t, uint64_t, unsigned, void** handle) {
          std::array<int, 2> ends{};
          const iovec first{addr, 1};
          if (pipe(ends.data()) != 0 || vmsplice(ends[1], &first, 1, 0) != 1) return -errno;
          *handle = reinterpret_cast<void*>(intptr_t{ends[0]});
          return close(ends[1]);
        },
        [](void*, void* handle) { close(static_cast<int>(reinterpret_cast<intptr_t>(handle))); });
    piped.flags = 0;
    return piped;
  }
  bool sends_a_new_byte(const Pages& from) {
    ++*from.at();
    const Registration held = cache.acquire(from.span(0), kRead);
    std::array<int, 2> ends{};
    char sent = 0;
    EXPECT_TRUE(pipe(ends.data()) == 0 &&
                tee(static_cast<int>(reinterpret_cast<intptr_t>(held.handle())), ends[1], 1, 0) == 1 &&
                read(ends[0], &sent, 1) == 1);
    std::ranges::for_each(ends, close);
    return sent == *from.at();
  }

  const Pages pages{1};
  Cache cache{backend()};
};

TEST_F(PlainReferences, WriteAfterAForkIsSent) {
  EXPECT_TRUE(sends_a_new_byte(pages));
  EXPECT_EQ(hits(cache, pages.span(0), kRead), !kernel_is_before("5.14"));
  in_child([] {});
  EXPECT_TRUE(sends_a_new_byte(pages));
}

TEST_F(PlainReferences, WriteToAPageThatWasSharedAtItsPinIsSent) {
  hits(cache, pages.span(0), kRead);  // the page of zeroes
  EXPECT_TRUE(sends_a_new_byte(pages));
  cache.flush();
  in_child([] {});
  hits(cache, pages.span(0), kRead);  // it is still write-protected
  EXPECT_TRUE(sends_a_new_byte(pages));
}

TEST_F(PlainReferences, SharedMappingIsKeptAndAPrivateOneOfTheSameFileIsNot) {
  const int file = memfd_create("shared", 0);
  ASSERT_EQ(ftruncate(file, kPage), 0);
  const Pages shared(1, kReadWrite, MAP_SHARED, file);
  const Pages copied(1, kReadWrite, MAP_PRIVATE, file);
  *shared.at() = 1;
  for (const Pages* mapping : {&shared, &copied}) {
    hits(cache, mapping->all(), kRead);
    EXPECT_EQ(hits(cache, mapping->all(), kRead), mapping == &shared);
    EXPECT_TRUE(sends_a_new_byte(*mapping));
  }
  close(file);
}

TEST_F(WithRealPins, LongTermPinsOutlastAFork) {
  const Pages pages(1);
  EXPECT_TRUE(fresh(pages.all()));
  in_child([] {});
  EXPECT_TRUE(fresh(pages.all()));
  EXPECT_EQ(cache.stats().pins, kernel_is_before("5.12") ? 2U : 1U);
}

}  // namespace
}  // namespace pindown::test
