// The dispatcher, with an event source that a test drives, and each real source with a dispatcher of its own.
#include "notify/dispatcher.hpp"

#include "notify/announcement.hpp"
#include "notify/hook_source.hpp"
#include "notify/userfaultfd_source.hpp"
#include "support/support.hpp"

namespace pindown::detail {
namespace {

using test::kPage;
using test::Pages;

struct RecordingSource final : EventSource {
  [[nodiscard]] bool needs_watches() const noexcept override { return true; }
  const Refusal* watch(Range mapping, bool /*for_good*/) noexcept override {
    return watched = mapping, refusal;
  }
  void unwatch(Range mapping) noexcept override { unwatched = mapping; }

  Range watched;
  Range unwatched;
  const Refusal* refusal = nullptr;
};

struct NeedsNothing final : Subscriber {
  void on_change(Range range) noexcept override { changes.push_back(range); }
  [[nodiscard]] bool needs(Range /*range*/) const noexcept override { return false; }

  std::vector<Range> changes;
};

Range range_of(std::span<char> bytes) { return pages_of(bytes.data(), bytes.size()); }

std::vector<Range> drain(Dispatcher& dispatcher, EventQueue& queue) {
  NeedsNothing subscriber;
  dispatcher.drain(queue, subscriber);
  return subscriber.changes;
}

class DispatcherPart : public testing::Test {
 protected:
  ~DispatcherPart() override {
    dispatcher.close_queue(std::move(first));
    dispatcher.close_queue(std::move(second));
  }
  const Refusal* watch(EventQueue& queue, std::span<char> bytes) {
    return dispatcher.watch(queue, range_of(bytes), Allowed::nothing_shared);
  }

  const Pages pages{8};
  RecordingSource source;
  Dispatcher dispatcher;
  std::unique_ptr<EventQueue> first = dispatcher.open_queue({&source}, nullptr);
  std::unique_ptr<EventQueue> second = dispatcher.open_queue({&source}, nullptr);
};

TEST_F(DispatcherPart, WatchesWholeMappingsUntilNoQueueReliesOnThem) {
  ASSERT_EQ(watch(*first, pages.span(3)), nullptr);
  ASSERT_EQ(watch(*second, pages.span(5)), nullptr);
  EXPECT_EQ(source.watched, range_of(pages.all()));
  dispatcher.unwatch(*first, range_of(pages.span(3)), NeedsNothing());
  EXPECT_TRUE(source.unwatched.empty());
  dispatcher.unwatch(*second, range_of(pages.span(5)), NeedsNothing());
  EXPECT_EQ(source.unwatched, range_of(pages.all()));
}

TEST_F(DispatcherPart, ChangeReachesOnlyTheQueuesThatWatchIt) {
  ASSERT_EQ(watch(*first, pages.all()), nullptr);
  const std::array<uint64_t, 2> before{first->counter->count, second->counter->count};
  dispatcher.before_change({range_of(pages.span(1)), Effect::discard});
  EXPECT_GT(first->counter->count, before[0]);
  EXPECT_EQ(second->counter->count, before[1]);
  EXPECT_EQ(drain(dispatcher, *first), std::vector{range_of(pages.span(1))});

  dispatcher.post({range_of(pages.span(2)), Effect::discard});
  EXPECT_EQ(drain(dispatcher, *first), std::vector{range_of(pages.span(2))});
  EXPECT_TRUE(drain(dispatcher, *second).empty());
}

TEST_F(DispatcherPart, NoWatchBeginsDuringAChangeOrAgainstASourcesWill) {
  {
    const Announcement discard(dispatcher, {range_of(pages.span(1)), Effect::discard});
    EXPECT_EQ(watch(*first, pages.span(1)), &kChanging);
    EXPECT_EQ(watch(*first, pages.span(3)), nullptr);
    EXPECT_EQ(source.watched, range_of(pages.span(2, 6)));
  }
  source.refusal = &kUnwatchable;
  EXPECT_EQ(watch(*first, pages.span(1)), &kUnwatchable);
  source.refusal = nullptr;
  EXPECT_EQ(watch(*first, pages.span(1)), nullptr);
}

TEST_F(DispatcherPart, DiscardLiftsTheWatchAndOneThatCannotComeBackIsGone) {
  ASSERT_EQ(watch(*first, pages.all()), nullptr);
  const Range page = range_of(pages.span(1));
  { const Announcement discard(dispatcher, {page, Effect::discard}); }
  EXPECT_EQ(source.unwatched, page);
  EXPECT_EQ(source.watched, page);
  EXPECT_TRUE(first->watched.contains(page));

  source.refusal = &kUnwatchable;
  { const Announcement discard(dispatcher, {page, Effect::discard}); }
  EXPECT_FALSE(first->watched.overlaps(page));
}

TEST_F(DispatcherPart, ProbingGrowsWithWhatRawCallsTheProgramShows) {
  const Range made = range_of(pages.span(0, 4));
  dispatcher.set_hooks_reporting(true);
  dispatcher.after_map(made, false);
  dispatcher.post({range_of(pages.span(0)), Effect::unmap});
  dispatcher.post({range_of(pages.span(1)), Effect::discard, true});
  drain(dispatcher, *first);
  EXPECT_EQ(dispatcher.probing(), Probing::never);

  dispatcher.post({range_of(pages.span(1, 2)), Effect::unmap, true});
  drain(dispatcher, *first);
  EXPECT_EQ(dispatcher.probing(), Probing::exposed);
  EXPECT_FALSE(dispatcher.exposed(range_of(pages.span(3))));
  EXPECT_TRUE(dispatcher.exposed(range_of(pages.span(3, 2))));

  dispatcher.after_map(range_of(pages.span(1)), false);
  ASSERT_EQ(watch(*first, pages.span(1)), nullptr);
  EXPECT_EQ(dispatcher.probing(), Probing::exposed);
  ASSERT_EQ(watch(*first, pages.span(2)), nullptr);  // mapped again, and by no hook
  EXPECT_EQ(dispatcher.probing(), Probing::always);
}

// The hooks may go to a dispatcher for as long as the process lasts, so each of these has a process of its
// own.
TEST(EventSources, UserfaultfdReportsARawCallBeforeItReturns) {
  test::in_child([] {
    static Dispatcher dispatcher;
    static UserfaultfdSource source(dispatcher);
    source.add_user();
    static const auto queue = dispatcher.open_queue({&source}, nullptr);
    const Pages pages(4);
    ASSERT_EQ(dispatcher.watch(*queue, range_of(pages.all()), Allowed::nothing_shared), nullptr);
    raw_syscall(SYS_munmap, pages.at(3), kPage);
    EXPECT_EQ(drain(dispatcher, *queue), std::vector{range_of(pages.span(3))});
    source.remove_user();
    EXPECT_FALSE(test::kernel_watches(pages.at()));
  });
}

TEST(EventSources, HooksReportACallOfLibcs) {
  test::in_child([] {
    static Dispatcher dispatcher;
    static HookSource source(dispatcher);
    source.add_user();
    static const auto queue = dispatcher.open_queue({&source}, nullptr);
    const Pages pages(4);
    ASSERT_EQ(dispatcher.watch(*queue, range_of(pages.all()), Allowed::nothing_shared), nullptr);
    pages.discard(2);
    EXPECT_EQ(drain(dispatcher, *queue), std::vector{range_of(pages.span(2))});
  });
}

}  // namespace
}  // namespace pindown::detail
