// Each way in which pages change, under each monitor, judged by data through real pins.
#include "check/page_changes.hpp"
#include "support/support.hpp"

namespace pindown::test {
namespace {

using check::Outcome;
using check::PageChange;
using check::Trial;
using Verdict = Outcome::Verdict;

auto every_change() { return testing::Range<size_t>(0, check::page_changes().size()); }

class Freshness : public testing::TestWithParam<std::tuple<pindown_monitor_kind, size_t>> {};

TEST_P(Freshness, NextAcquireIsFresh) {
  const pindown_monitor_kind monitor = std::get<0>(GetParam());
  const PageChange& change = check::page_changes()[std::get<1>(GetParam())];
  if (const char* reason = why_not(monitor)) GTEST_SKIP() << reason;
  if (SANITIZED && monitor == PINDOWN_MONITOR_HOOKS && std::string_view(change.name) == "free_large_block")
    GTEST_SKIP() << "blind spot: a sanitizer's allocator unmaps by raw system calls";

  const Outcome outcome = Trial::run(change.make, check::pindown_subject(monitor));
  if (outcome.verdict == Verdict::unsupported) GTEST_SKIP() << outcome.detail;
  ASSERT_NE(outcome.verdict, Verdict::failed) << outcome.detail;
  const bool by_module =
      monitor == PINDOWN_MONITOR_MODULE || (monitor == PINDOWN_MONITOR_AUTO && have_module());
  const bool no_hooks = monitor == PINDOWN_MONITOR_UFFD;
  bool kept = by_module || (monitor != PINDOWN_MONITOR_NONE && !change.is(PageChange::kShared) &&
                            !(no_hooks && change.is(PageChange::kFile)));
  // SharedFiles has tests of what decides these.
  const bool by_kernel = change.is(no_hooks ? PageChange::kStatic : PageChange::kByTrial) ||
                         (change.is(PageChange::kFile) && kernel_is_before("5.19"));
  if (kept && !by_module && by_kernel) kept = outcome.hit_before;
  EXPECT_EQ(outcome.hit_before, kept);
  if (change.may_go_unseen_by(by_module ? PINDOWN_MONITOR_MODULE : monitor)) {
    if (monitor == PINDOWN_MONITOR_AUTO)
      GTEST_SKIP() << "blind spot: hybrid can lose the race with a process's first raw unmap";
    EXPECT_EQ(outcome.verdict, Verdict::stale) << "docs/freshness.md lists a blind spot that is none";
    return;
  }
  EXPECT_EQ(outcome.verdict, Verdict::fresh);
  if (kept && std::string_view(change.name) != "shmat_remap") {  // which leaves shared memory there
    EXPECT_TRUE(outcome.hit_after);
  }
}

INSTANTIATE_TEST_SUITE_P(Monitors, Freshness,
                         testing::Combine(testing::Values(PINDOWN_MONITOR_AUTO, PINDOWN_MONITOR_MODULE,
                                                          PINDOWN_MONITOR_STRICT, PINDOWN_MONITOR_UFFD,
                                                          PINDOWN_MONITOR_HOOKS, PINDOWN_MONITOR_NONE),
                                          every_change()),
                         [](const auto& test) {
                           return std::string(pindown_monitor_name(std::get<0>(test.param))) + "_" +
                                  check::page_changes()[std::get<1>(test.param)].name;
                         });

class Control : public testing::TestWithParam<size_t> {};

TEST_P(Control, CacheThatIgnoresNotificationsGoesStale) {
  const PageChange& change = check::page_changes()[GetParam()];
  const Outcome outcome = Trial::run(change.make, check::deaf_subject());
  if (outcome.verdict == Verdict::unsupported) GTEST_SKIP() << outcome.detail;
  EXPECT_EQ(outcome.verdict, change.is(PageChange::kHarmless) ? Verdict::fresh : Verdict::stale)
      << outcome.detail;
}

INSTANTIATE_TEST_SUITE_P(Deaf, Control, every_change(),
                         [](const auto& test) { return check::page_changes()[test.param].name; });

}  // namespace
}  // namespace pindown::test
