// When a miss registers more than it was asked to.
#include <random>

#include "base/range.hpp"
#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

using Merging = WithMock;

TEST_F(Merging, JoinsOverlappingRegions) {
  const Pages pages(3);
  hits(cache, pages.span(0, 2));
  hits(cache, pages.span(1, 2));
  EXPECT_TRUE(hits(cache, pages.all()));
  EXPECT_EQ(mock.live(), 1U);
  EXPECT_EQ(cache.stats().merges, 1U);
}

TEST_F(Merging, SpreadsRemoteRightsOnlyOnRequest) {
  const Pages pages(3);
  Cache generous(mock.backend(), {.flags = PINDOWN_MERGE_RIGHTS});
  for (Cache* one : {&cache, &generous}) {
    hits(*one, pages.span(0, 2), kWrite);
    const Registration remote = one->acquire(pages.span(1, 2), Access::remote_write);
    EXPECT_EQ(mock.behind(remote.handle()).address, pages.at(one == &generous ? 0 : 1));
  }
}

TEST_F(Merging, AdjacentPiecesAndSlidingWindowsPinALinearAmount) {
  const Pages array((size_t{32} << 20) / kPage);
  const size_t size = array.all().size();
  for (const auto& [window, step] : {std::pair{32 << 10, 32 << 10}, {1 << 20, 32 << 10}}) {
    cache.flush();
    const size_t before = mock.bytes_ever();
    size_t asked = 0;
    for (size_t at = 64; at + window <= size; at += step, asked += window) {
      const Registration held = cache.acquire(array.all().subspan(at, window), kWrite);
      ASSERT_LE(pindown_region_length(held.get()), 2 * (window + kPage));
    }
    EXPECT_LE(mock.bytes_ever() - before, 2 * asked);
    EXPECT_LE(mock.bytes(), 3 * size);
    EXPECT_LE(mock.live(), 2 * size / window);
  }
}

double microseconds_on_a_card(size_t registrations, size_t bytes) {
  return 21.0 * static_cast<double>(registrations) + 0.09 * static_cast<double>(bytes) / 4096;
}

// The peer is a cache that always merges, as UCX's does.
TEST_F(Merging, RandomRequestsCostACardNoMoreThanMergingEverything) {
  const Pages array((size_t{64} << 20) / kPage);
  std::mt19937_64 random(1);
  for (const size_t length : {size_t{64} << 10, size_t{1} << 20}) {
    cache.flush();
    const double before = microseconds_on_a_card(mock.pins(), mock.bytes_ever());
    double peers = 0;
    std::vector<detail::Range> peers_regions;
    for (size_t count = 20 * array.all().size() / length; count > 0; --count) {
      const std::span<char> bytes = array.all().subspan(random() % (array.all().size() - length), length);
      std::ignore = cache.acquire(bytes, kWrite);
      detail::Range merged = detail::pages_of(bytes.data(), length);
      if (std::ranges::any_of(peers_regions, [&](detail::Range one) { return one.contains(merged); }))
        continue;
      std::erase_if(peers_regions, [&, wanted = merged](detail::Range one) {
        if (one.overlaps(wanted)) merged = merged.hull(one);
        return one.overlaps(wanted);
      });
      peers_regions.push_back(merged);
      peers += microseconds_on_a_card(1, merged.size());
    }
    EXPECT_LE(microseconds_on_a_card(mock.pins(), mock.bytes_ever()) - before, peers / 0.97) << length;
    EXPECT_LE(mock.bytes(), 2 * array.all().size());
  }
}

TEST_F(Merging, NeighboursInFlightPinNoMoreThanWithNoCache) {
  constexpr size_t kBuffers = 256;
  const Pages array(2 * kBuffers);
  std::vector<Registration> held;
  size_t with_no_cache = 0;
  for (size_t i = 0; i < kBuffers; ++i) {
    const std::span<char> bytes = array.all().subspan(i * (kPage + 100), kPage + 100);
    held.push_back(cache.acquire(bytes, kWrite));
    with_no_cache += detail::pages_of(bytes.data(), bytes.size()).size();
  }
  EXPECT_LE(mock.peak_bytes(), with_no_cache);
}

}  // namespace
}  // namespace pindown::test
