// The dispatcher, with changes that a test makes up.
#include "notify/dispatcher.hpp"

#include <bitset>
#include <latch>
#include <random>

#include "support/support.hpp"

namespace pindown::detail {
namespace {

struct Recorder final : Subscriber {
  void on_change(Range range) noexcept override { changes.push_back(range); }

  std::vector<Range> changes;
};

class DispatcherPart : public testing::Test {
 protected:
  ~DispatcherPart() override {
    dispatcher.close_queue(std::move(first));
    dispatcher.close_queue(std::move(second));
  }
  static Range pages(size_t number, size_t count = 1) {
    return {(1000 + number) * test::kPage, (1000 + number + count) * test::kPage};
  }
  std::vector<Range> drain(EventQueue& queue) {
    Recorder recorder;
    dispatcher.drain(queue, recorder);
    return recorder.changes;
  }
  bool is_private(Range range) { return dispatcher.watch(*first, range).is_private; }
  // As a signal handler would, within the dispatcher.
  void report_while_locked(const Change& change) {
    dispatcher.with_lock([&] { dispatcher.report(change); });
  }

  Dispatcher dispatcher;
  std::unique_ptr<EventQueue> first = dispatcher.open_queue(nullptr);
  std::unique_ptr<EventQueue> second = dispatcher.open_queue(nullptr);
};

TEST_F(DispatcherPart, ChangeReachesOnlyTheQueuesThatWatchIt) {
  dispatcher.watch(*first, pages(0, 4));
  dispatcher.watch(*second, pages(4));
  const std::array<uint64_t, 2> before{first->counter->count, second->counter->count};
  dispatcher.report({pages(1), Effect::discard});
  EXPECT_GT(first->counter->count, before[0]);
  EXPECT_EQ(second->counter->count, before[1]);
  EXPECT_EQ(drain(*first), std::vector{pages(1)});

  report_while_locked({pages(2), Effect::discard});
  EXPECT_EQ(drain(*first), std::vector{pages(2)});
  EXPECT_TRUE(drain(*second).empty());
}

// Until then a witness would keep its file alive.
TEST_F(DispatcherPart, ListenerHearsOfAnUnmapBeforeItReturnsThoughTheLockIsBusy) {
  static struct Listener final : Dispatcher::UnmapListener {
    [[nodiscard]] bool may_have(Range /*range*/) const noexcept override { return true; }
    void on_change(Range /*range*/) noexcept override { has_heard = true; }
    std::atomic<bool> has_heard = false;
  } listener;
  dispatcher.tell_of_unmaps(listener);
  std::latch locked(1);
  const std::jthread holder([&] { dispatcher.with_lock([&] { locked.count_down(), usleep(10'000); }); });
  locked.wait();
  dispatcher.report({pages(0), Effect::unmap});
  EXPECT_TRUE(listener.has_heard);
}

TEST_F(DispatcherPart, NoChangeToAWatchedPageIsLost) {
  constexpr size_t kPages = 1000;
  std::mt19937 random(1);
  std::array<std::bitset<kPages>, 2> watched;
  const std::array queues{first.get(), second.get()};
  for (int step = 0; step < 5000; ++step) {
    const size_t count = 1 + random() % 8;
    const size_t number = random() % (kPages - count);
    if (const size_t who = random() % 4; who < 2) {
      dispatcher.watch(*queues[who], pages(number, count));
      for (size_t page = number; page < number + count; ++page) watched[who][page] = true;
      continue;
    }
    dispatcher.report({pages(number, count), step % 2 == 0 ? Effect::discard : Effect::unmap});
    for (size_t who = 0; who < 2; ++who) {
      const std::vector<Range> heard = drain(*queues[who]);
      for (size_t page = number; page < number + count; ++page) {
        const auto has_it = [&](Range range) { return range.contains(pages(page)); };
        ASSERT_TRUE(!watched[who][page] || std::ranges::any_of(heard, has_it)) << "in step " << step;
        watched[who][page] = false;
      }
    }
  }
}

TEST_F(DispatcherPart, KnowsPrivateMemoryOnlyWhileItIsAccessibleAndMapped) {
  dispatcher.report({pages(0, 4), Effect::map_reserved});
  EXPECT_FALSE(is_private(pages(1)));
  dispatcher.report({pages(1, 8), Effect::allow_access});
  EXPECT_TRUE(is_private(pages(1, 3)));
  EXPECT_FALSE(is_private(pages(4)));
  dispatcher.report({pages(1), Effect::discard});
  dispatcher.report({pages(2), Effect::forbid_access});
  dispatcher.report({pages(3), Effect::map_other});
  EXPECT_EQ(std::tuple(is_private(pages(1)), is_private(pages(2)), is_private(pages(3))),
            std::tuple(true, false, false));
  report_while_locked({pages(1), Effect::map_private});
  EXPECT_FALSE(is_private(pages(1))) << "a change that waited may have been overtaken";
}

TEST_F(DispatcherPart, UnfinishedDiscardRefusesWatchesUntilAHookSeesANewMapping) {
  dispatcher.report({pages(0, 4), Effect::map_private});
  report_while_locked({pages(1), Effect::unfinished_discard});
  dispatcher.report({pages(1), Effect::unmap});
  EXPECT_EQ(dispatcher.watch(*first, pages(0, 2)).refusal, &kUnfinishedDiscard);
  EXPECT_EQ(dispatcher.watch(*first, pages(2)).refusal, nullptr);
  dispatcher.report({pages(1), Effect::map_private});
  EXPECT_EQ(dispatcher.watch(*first, pages(0, 2)).refusal, nullptr);
}

}  // namespace
}  // namespace pindown::detail
