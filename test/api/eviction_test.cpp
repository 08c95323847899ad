// What stays cached when the work does not fit in the budget.
#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

// Each buffer is one page, and the budget has room for 200.
class Eviction : public testing::Test {
 protected:
  static constexpr size_t kRoom = 200;

  // Sends each of the buffers in turn, `repeats` times running. Returns the share that were registered anew.
  double pass(size_t first, size_t count, int repeats = 1) {
    const size_t before = mock.pins();
    for (size_t page = first; page < first + count; ++page) {
      for (int repeat = 0; repeat < repeats; ++repeat) std::ignore = cache.acquire(pages.span(page), kWrite);
    }
    return static_cast<double>(mock.pins() - before) / static_cast<double>(count);
  }
  double mean_of_passes(int passes, size_t first, size_t count, int repeats = 1) {
    double sum = 0;
    for (int done = 0; done < passes; ++done) sum += pass(first, count, repeats);
    return sum / passes;
  }

  const Pages pages{50 * kRoom};
  MockBackend mock;
  Cache cache{mock.backend(), {.max_bytes = kRoom * kPage}};
};

TEST_F(Eviction, LoopThatIsTooLargeKeepsMostOfWhatFits) {
  size_t first = 0;
  for (const auto& [count, repeats] : {std::pair<size_t, int>{220, 1}, {204, 1}, {220, 2}, {400, 1}}) {
    mean_of_passes(first == 0 ? 1 : 6, first, count,
                   repeats);  // later loops find the earlier ones' buffers hot
    const double fits = static_cast<double>(kRoom) / static_cast<double>(count);
    EXPECT_GT(1 - mean_of_passes(30, first, count, repeats), 0.8 * fits) << count << " buffers, " << repeats;
    first += count;
  }
}

TEST_F(Eviction, ScanLeavesTheBuffersInUse) {
  mean_of_passes(2, 0, kRoom / 2);
  for (size_t scan = 1; scan < 10; ++scan) {
    pass(scan * 4 * kRoom, 4 * kRoom);
    if (const double missed = pass(0, kRoom / 2); scan > 2) {
      EXPECT_EQ(missed, 0) << scan;
    }
  }
}

// Evicting by age is perfect here, and the policy must learn that.
TEST_F(Eviction, PhasesThatFitComeToMissLittleMoreThanOnce) {
  constexpr size_t kBuffers = kRoom / 2;
  constexpr int kPasses = 8;
  double later_misses = 0;
  for (size_t phase = 0; phase < 20; ++phase) {
    const double misses = kPasses * mean_of_passes(kPasses, phase * kBuffers, kBuffers);
    EXPECT_LE(misses, 3) << phase;
    if (phase >= 10) later_misses += misses;
  }
  EXPECT_LE(later_misses / 10, 1.2);
}

}  // namespace
}  // namespace pindown::test
