// Each way in which pages change, under each monitor, judged by data through real pins.
#include "support/support.hpp"
#include "tool/check/page_changes.hpp"

namespace pindown::test {
namespace {

using check::Outcome;
using check::PageChange;
using check::Trial;
using Verdict = Outcome::Verdict;

auto every_change() { return testing::Range<size_t>(0, check::page_changes().size()); }

bool has_backstop(const PageChange& change, pindown_monitor_kind monitor) {
  return monitor == PINDOWN_MONITOR_STRICT || monitor == PINDOWN_MONITOR_UFFD ||
         (monitor == PINDOWN_MONITOR_AUTO && (kThreadSanitizer || change.is(PageChange::kGenerated)));
}

// As docs/freshness.md has it.
bool is_kept(const PageChange& change, pindown_monitor_kind monitor) {
  if (!has_backstop(change, monitor)) return monitor != PINDOWN_MONITOR_NONE;
  const bool is_plain = !change.is(PageChange::kShared) && !change.is(PageChange::kHugetlb);
  return !change.is(PageChange::kUnarmable) && (is_plain || !kernel_is_before("5.19")) &&
         (monitor != PINDOWN_MONITOR_UFFD || !change.is(PageChange::kShared));
}

bool is_kept_again(const PageChange& change, pindown_monitor_kind monitor) {
  const bool no_hook_sees_it = monitor == PINDOWN_MONITOR_UFFD || change.is(PageChange::kGenerated);
  return is_kept(change, monitor) &&
         !(has_backstop(change, monitor) &&
           (change.is(PageChange::kLeavesASegment) || (change.is(PageChange::kDiscard) && no_hook_sees_it)));
}

class Freshness : public testing::TestWithParam<std::tuple<pindown_monitor_kind, size_t>> {};

TEST_P(Freshness, NextAcquireIsFresh) {
  const pindown_monitor_kind monitor = std::get<0>(GetParam());
  const PageChange& change = check::page_changes()[std::get<1>(GetParam())];
  if (const char* reason = why_not(monitor)) GTEST_SKIP() << reason;

  const Outcome outcome = Trial::run(change.make, check::pindown_subject(monitor));
  if (outcome.verdict == Verdict::unsupported) GTEST_SKIP() << outcome.detail;
  ASSERT_NE(outcome.verdict, Verdict::failed) << outcome.detail;
  const bool by_module =
      monitor == PINDOWN_MONITOR_MODULE || (monitor == PINDOWN_MONITOR_AUTO && have_module());
  const pindown_monitor_kind kind = by_module ? PINDOWN_MONITOR_MODULE : monitor;
  EXPECT_EQ(outcome.hit_before, is_kept(change, kind));
  if (change.may_go_unseen_by(kind)) {
    EXPECT_EQ(outcome.verdict, Verdict::stale) << "docs/freshness.md lists a blind spot that is none";
    return;
  }
  EXPECT_EQ(outcome.verdict, Verdict::fresh);
  EXPECT_TRUE(outcome.hit_after || !is_kept_again(change, kind));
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
