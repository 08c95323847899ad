// A fixture for what must hold both in a process that has no doubt, and in one that has the backstop.
#pragma once

#include "support/mock_backend.hpp"

namespace pindown::test {

// Doubt lasts, so each body has a process of its own.
class WithAndWithoutDoubt : public testing::TestWithParam<bool> {
 protected:
  static bool has_doubt() { return GetParam() || kThreadSanitizer; }

  template <typename Body>
  static void with_backend(const pindown_backend& backend, Body body, uint64_t max_regions = 0) {
    Cache cache(backend, {PINDOWN_MONITOR_HYBRID, 0, PINDOWN_UNLIMITED, max_regions});
    if (GetParam()) generated_syscall(SYS_getpid);
    ASSERT_EQ(pindown_doubt() != nullptr, has_doubt()) << pindown_doubt();
    body(cache);
  }
  static void with_mock(const std::function<void(Cache&)>& body, uint64_t max_regions = 0) {
    in_child([&] {
      MockBackend mock;
      with_backend(mock.backend(), body, max_regions);
    });
  }
  static void with_real_pins(const std::function<void(Cache&, RealPins&)>& body) {
    in_child([&] {
      RealPins channel;
      with_backend(channel.backend(), [&](Cache& cache) { body(cache, channel); });
    });
  }
  // With doubt, no hook sees it.
  template <typename... Words>
  static long raw(long number, Words... words) {
    return GetParam() ? generated_syscall(number, words...) : inline_syscall(number, words...);
  }
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a name
#define RUN_WITH_AND_WITHOUT_DOUBT(Suite)                 \
  INSTANTIATE_TEST_SUITE_P(Doubt, Suite, testing::Bool(), \
                           [](const auto& test) { return test.param ? "backstop" : "hooks_alone"; })

}  // namespace pindown::test
