// The monitor that libfabric imports, with a model of libfabric's caches.
#include <set>

#include "plugin/fabric/imported_monitor.hpp"
#include "support/support.hpp"

namespace pindown::fabric {
namespace {

using detail::Range;
using test::Pages;

// The parameter is whether libfabric unsubscribes, as it does from 2.1.
class Import : public testing::TestWithParam<bool> {
 protected:
  Import() {
    current = this;
    lasting.push_back(&monitor);
  }
  ~Import() override { monitor.stop(); }

  // As ofi_mr_cache_search, in one of two domains.
  bool hits(int domain, std::span<char> buffer) {
    const std::lock_guard locked(mm_lock);
    const Range bytes = detail::pages_of(buffer.data(), buffer.size());
    if (entries.contains({bytes.begin, domain})) {
      if (monitor.valid(bytes)) return true;
      remove(domain, bytes);
    }
    entries.insert({bytes.begin, domain});
    if (monitor.subscribe(bytes) != 0) remove(domain, bytes);
    return false;
  }
  void remove(int domain, Range bytes) {
    if (entries.erase({bytes.begin, domain}) != 0 && GetParam()) monitor.unsubscribe(bytes);
  }
  static void notify(fid_mem_monitor* /*monitor*/, const void* address, size_t length) {
    const std::lock_guard locked(current->mm_lock);
    for (const int domain : {0, 1}) current->remove(domain, detail::pages_of(address, length));
    ++current->notifications;
  }
  size_t entry_count() {
    const std::lock_guard locked(mm_lock);
    return entries.size();
  }

  static inline Import* current = nullptr;
  static inline auto& lasting = *new std::vector<ImportedMonitor*>;  // so that none looks like a leak
  std::mutex mm_lock;
  std::set<std::pair<uintptr_t, int>> entries;
  std::atomic<size_t> notifications = 0;
  ImportedMonitor& monitor = *new ImportedMonitor(
      {"libfabric", nullptr, notify, GetParam(), 1024});  // it lasts as long as the process
  const Pages pages{4};
};

TEST_P(Import, LargeSharedEntryIsGivenUpOnceInCaseItIsAWholeWindow) {
  if (test::have_module()) GTEST_SKIP() << "the module needs no probe";
  const Pages window((8 << 20) / test::kPage, test::kReadWrite, MAP_SHARED | MAP_ANONYMOUS);
  EXPECT_FALSE(hits(0, window.all()));
  EXPECT_FALSE(hits(0, window.all()));
  for (int use = 0; use < 3; ++use) EXPECT_TRUE(hits(0, window.all()));
  test::in_child([&] { madvise(window.at(100), test::kPage, MADV_REMOVE); });
  EXPECT_FALSE(hits(0, window.all()));
}

TEST_P(Import, OneDomainKeepsABufferAgainRightAfterEachChange) {
  for (int round = 0; round < 20; ++round) {
    EXPECT_FALSE(hits(0, pages.span(0)));
    EXPECT_TRUE(hits(0, pages.span(0)));
    pages.discard(0);
  }
}

TEST_P(Import, OneDomainsNewEntryDoesNotReviveAnothersOldOne) {
  for (int round = 0; round < 5; ++round) {
    ASSERT_TRUE(test::eventually([&] { return hits(0, pages.span(0)) && hits(1, pages.span(0)); }));
    pages.discard(0);
    EXPECT_FALSE(hits(0, pages.span(0)));
    EXPECT_FALSE(hits(1, pages.span(0)));
  }
}

TEST_P(Import, EntryOfFreedMemoryIsDroppedUnasked) {
  hits(0, pages.span(0));
  pages.unmap_and_refill(0);
  hits(0, pages.span(2));
  EXPECT_TRUE(test::eventually([&] { return entry_count() == 1; }));
  EXPECT_TRUE(hits(0, pages.span(2)));
}

TEST_P(Import, NewCacheKeepsARangeThatAnEndedOneHad) {
  hits(0, pages.span(0));
  entries.clear();
  pages.discard(0);
  monitor.end_every_entry();
  EXPECT_FALSE(hits(0, pages.span(0)));
  EXPECT_TRUE(hits(0, pages.span(0)));
}

TEST_P(Import, WatchesOfEvictedEntriesDoNotPileUp) {
  constexpr size_t kBuffers = 20'000;
  const Pages many(kBuffers);
  hits(0, pages.span(0));
  for (size_t i = 0; i < kBuffers; ++i) {
    hits(0, many.span(i));
    ASSERT_TRUE(hits(0, pages.span(0)));
    const std::lock_guard locked(mm_lock);
    remove(0, detail::pages_of(many.at(i), 1));
  }
  const uint64_t before = notifications;
  EXPECT_TRUE(GetParam() ? before == 0 : test::eventually([&] { return notifications > kBuffers / 2; }));
  if (GetParam()) {
    EXPECT_FALSE(monitor.valid(detail::pages_of(many.at(), 1)));
  }
}

INSTANTIATE_TEST_SUITE_P(Versions, Import, testing::Bool(),
                         [](const auto& test) { return test.param ? "from_2_1" : "before_2_1"; });

}  // namespace
}  // namespace pindown::fabric
