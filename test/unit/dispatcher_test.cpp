// The dispatcher, with an event source that a test drives, and each real source with a dispatcher of its own.
#include "notify/dispatcher.hpp"

#include <sys/syscall.h>

#include "notify/hook_source.hpp"
#include "notify/userfaultfd_source.hpp"
#include "support/support.hpp"

namespace pindown::detail {
namespace {

using test::kPage;
using test::Pages;

struct RecordingSource final : EventSource {
  [[nodiscard]] bool needs_watches() const noexcept override { return true; }
  const Refusal* watch(Range mapping) noexcept override { return watched = mapping, refusal; }
  void unwatch(Range mapping) noexcept override { unwatched = mapping; }

  Range watched;
  Range unwatched;
  const Refusal* refusal = nullptr;
};

struct NeedsNothing final : Subscriber {
  void on_change(Range /*range*/) noexcept override {}
  [[nodiscard]] bool needs(Range /*range*/) const noexcept override { return false; }
};

Range range_of(std::span<char> bytes) { return pages_of(bytes.data(), bytes.size()); }

std::vector<Range> drain(Dispatcher& dispatcher, EventQueue& queue) {
  std::vector<Range> ranges;
  for (ChangeList& changes = dispatcher.take_changes(queue); !changes.empty();)
    ranges.push_back(changes.pop());
  return ranges;
}

class DispatcherPart : public testing::Test {
 protected:
  ~DispatcherPart() override {
    dispatcher.close_queue(std::move(first));
    dispatcher.close_queue(std::move(second));
  }
  const Refusal* watch(EventQueue& queue, std::span<char> bytes) {
    return dispatcher.watch(queue, range_of(bytes), Backing::anonymous);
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
  dispatcher.end_change(dispatcher.begin_change({range_of(pages.span(1)), Effect::discard}));
  EXPECT_GT(first->counter->count, before[0]);
  EXPECT_EQ(second->counter->count, before[1]);
  EXPECT_EQ(drain(dispatcher, *first), std::vector{range_of(pages.span(1))});

  dispatcher.post({range_of(pages.span(2)), Effect::discard});
  EXPECT_EQ(drain(dispatcher, *first), std::vector{range_of(pages.span(2))});
  EXPECT_TRUE(drain(dispatcher, *second).empty());
}

TEST_F(DispatcherPart, NoWatchBeginsDuringAChangeOrAgainstASourcesWill) {
  const InFlight::Ticket ticket = dispatcher.begin_change({range_of(pages.span(1)), Effect::discard});
  EXPECT_EQ(watch(*first, pages.span(1)), &kChanging);
  dispatcher.end_change(ticket);
  source.refusal = &kUnwatchable;
  EXPECT_EQ(watch(*first, pages.span(1)), &kUnwatchable);
  source.refusal = nullptr;
  EXPECT_EQ(watch(*first, pages.span(1)), nullptr);
}

// A source lasts as long as its process, so each of these has a process of its own.
TEST(EventSources, UserfaultfdReportsARawCallBeforeItReturns) {
  test::in_child([] {
    static Dispatcher dispatcher;
    static std::atomic<int> unannounced = 0;
    static UserfaultfdSource source(dispatcher, [] { ++unannounced; });
    static const auto queue = dispatcher.open_queue({&source}, nullptr);
    const Pages pages(4);
    ASSERT_EQ(dispatcher.watch(*queue, range_of(pages.all()), Backing::anonymous), nullptr);
    syscall(SYS_munmap, pages.at(3), kPage);
    EXPECT_EQ(drain(dispatcher, *queue), std::vector{range_of(pages.span(3))});
    EXPECT_EQ(unannounced, 1);
  });
}

TEST(EventSources, HooksReportACallOfLibcs) {
  test::in_child([] {
    static Dispatcher dispatcher;
    static HookSource source(dispatcher);
    source.start();
    static const auto queue = dispatcher.open_queue({&source}, nullptr);
    const Pages pages(4);
    ASSERT_EQ(dispatcher.watch(*queue, range_of(pages.all()), Backing::anonymous), nullptr);
    pages.discard(2);
    EXPECT_EQ(drain(dispatcher, *queue), std::vector{range_of(pages.span(2))});
  });
}

}  // namespace
}  // namespace pindown::detail
