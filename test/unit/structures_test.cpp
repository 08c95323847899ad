// The data structures, each against a plain model, on seeded random input.
#include <bitset>
#include <deque>
#include <random>

#include "notify/changed_ranges.hpp"
#include "notify/inbox.hpp"
#include "notify/range_set.hpp"
#include "rcache/lookup/page_table.hpp"
#include "rcache/region_pool.hpp"
#include "support/support.hpp"

namespace pindown::detail {
namespace {

class Structure : public testing::Test {
 protected:
  size_t below(size_t limit) { return random_() % limit; }
  Range some_range(size_t space, size_t longest) {
    const uintptr_t begin = below(space - longest);
    return {begin, begin + 1 + below(longest)};
  }

  Arena arena;

 private:
  std::mt19937_64 random_{1};
};

TEST_F(Structure, IntervalTreeFindsWhatAScanFinds) {
  IntervalTree tree;
  std::deque<IntervalNode> nodes(300);
  for (int step = 0; step < 10'000; ++step) {
    IntervalNode& node = nodes[below(nodes.size())];
    if (!node.range().empty()) tree.erase(node);
    const Range range = below(3) == 0 ? Range{} : some_range(5'000, below(10) == 0 ? 2'000 : 30);
    node.begin = range.begin;
    node.end = range.end;
    if (!range.empty()) {
      const auto overlaps = [&](auto& one) { return &one != &node && one.range().overlaps(range); };
      ASSERT_EQ(tree.insert(node), std::ranges::any_of(nodes, overlaps));
    }
    ASSERT_TRUE(tree.valid());

    const Range query = some_range(5'000, 100);
    long found = 0;
    tree.for_each_overlap(query,
                          [&](IntervalNode& one) { found += one.range().overlaps(query) ? 1 : -1000; });
    ASSERT_EQ(found, std::ranges::count_if(nodes, [&](auto& one) { return one.range().overlaps(query); }));
    ASSERT_EQ(tree.first_overlap(query), tree.find_overlap(query, [](IntervalNode&) { return true; }));
    ASSERT_EQ(tree.find_container(query, SIZE_MAX, [](IntervalNode&) { return true; }) != nullptr,
              std::ranges::any_of(nodes, [&](auto& one) { return one.range().contains(query); }));
  }
}

TEST_F(Structure, RangeSetAgreesWithABitmap) {
  Pool<RangeSet::Piece> pool(arena);
  RangeSet set(pool);
  std::bitset<500> model;
  for (int step = 0; step < 10'000; ++step) {
    const Range range = some_range(model.size(), 40);
    const bool add = below(2) == 0;
    ASSERT_TRUE(add ? set.add(range) : set.erase(range));
    if (add) {
      const Range above = set.first_overlap({range.end, range.end + 1});
      ASSERT_TRUE(above.empty() || above.contains(range)) << "neighbours were not joined";
    }
    for (size_t at = range.begin; at < range.end; ++at) model[at] = add;

    const Range query = some_range(model.size(), 40);
    size_t gap = query.begin;
    while (gap < query.end && model[gap]) ++gap;
    ASSERT_EQ(set.first_gap(query), gap);
    ASSERT_EQ(set.overlaps(query), (model >> query.begin << (model.size() - query.size())).any());
  }
}

// The regions cross the addresses at which the table's keys repeat.
TEST_F(Structure, PageTableFindsEachOfDisjointRegionsOfAnySize) {
  for (const uint64_t iova_offset : {size_t{0}, page_size()}) {
    RegionPool pool(arena, 1'000);
    const auto shared = std::make_unique<pindown_inline_cache>();
    PageTable table(*shared, pool.null_entry(), 100'000);
    const auto found = [&](uintptr_t at) { return &table.find({at, 1, iova_offset, 0}).region(); };
    std::vector<Region*> regions;
    uintptr_t next = (uintptr_t{1} << 43) - (uintptr_t{4} << 30) - pindown_inline_key(0, iova_offset, 0);
    while (regions.size() < 500) {
      Region& region = *regions.emplace_back(pool.allocate());
      const uintptr_t begin = next += below(3) * page_size();
      region.set_spec({{begin, next += (1 + below(size_t{1} << below(20))) * page_size()}, iova_offset});
      table.add(region, region.range());
    }
    for (const size_t stride : {1, 2}) {
      for (size_t i = 0; i < regions.size(); i += stride) {
        const Range range = regions[i]->range();
        for (const uintptr_t at : {range.begin, range.begin + below(range.size()), range.end - 1})
          ASSERT_EQ(found(at), regions[i]);
      }
      for (size_t i = 1; i < regions.size() && stride == 1; i += 2) table.remove(*regions[i]);
    }
    EXPECT_NE(found(regions[1]->begin), regions[1]);
  }
}

TEST_F(Structure, PageTableFindsOneBufferUnderEachIovaAndMode) {
  constexpr size_t kIovas = 16'000;
  constexpr Range kBuffer{0x7f0000000000, 0x7f0000004000};
  for (const int spacing : {12, 14, 21, 30, 32, 44}) {
    RegionPool pool(arena, 2 * kIovas);
    const auto shared = std::make_unique<pindown_inline_cache>();
    PageTable table(*shared, pool.null_entry(), 1'000'000);
    std::vector<Region*> regions;
    for (uint64_t i = 0; i < kIovas + 1; ++i) {
      Region& region = *regions.emplace_back(pool.allocate());
      region.set_spec({kBuffer, i % kIovas << spacing, i == kIovas ? unsigned{PINDOWN_ACCESS_ON_DEMAND} : 0});
      table.add(region, region.range());
    }
    for (const Region* region : regions) ASSERT_EQ(&table.find(region->whole()).region(), region) << spacing;
  }
}

TEST_F(Structure, LookupEntryServesNothingThatItsRegionDoesNot) {
  RegionPool pool(arena, 1'000);
  Region& region = *pool.allocate();
  const auto near = [&](uintptr_t edge) { return edge + below(5) - 2; };
  const auto access = [&] {
    return static_cast<unsigned>(below(32) | (below(4) == 0 ? 1U << below(32) : 0));
  };
  size_t by_word = 0;
  for (int step = 0; step < 100'000; ++step) {
    const uintptr_t begin = (1 + below(size_t{1} << below(45))) << 12;
    const uintptr_t end = begin + ((1 + below(size_t{1} << below(32))) << 12);
    const auto trim = [&] { return below(8) == 0 ? below(2'000) : 0; };
    const RegionSpec spec{
        {begin + trim(), end - trim()}, below(8) == 0 ? 4096 * (1 + below(2)) : 0, access() & INT32_MAX};
    region.set_spec(spec);
    region.entry->open(region.whole());
    region.entry->report_releases(below(2) == 0);
    const std::array<uintptr_t, 4> edges{spec.bytes.begin, spec.bytes.end, end - (uintptr_t{1} << 40) + 4096,
                                         0};
    const Range range{near(edges.at(below(4))), near(edges.at(below(4)))};
    const RegionSpec wanted{range, below(2) == 0 ? spec.iova_offset : 4096 * below(3),
                            below(2) == 0 ? spec.access : access()};
    const Transfer transfer{range.begin, range.size(), wanted.iova_offset, wanted.access};
    const bool served = !range.empty() && spec.covers(wanted);
    ASSERT_EQ(region.serves(transfer), served);
    const auto entry_serves = [&] {
      return pindown_inline_serves(reinterpret_cast<uint64_t*>(region.entry), transfer.address,
                                   transfer.length, transfer.iova_offset, transfer.access) != 0;
    };
    ASSERT_LE(entry_serves(), served);
    if (spec.bytes == spec.pages() && spec.bytes.size() < size_t{1} << 40) {
      ASSERT_EQ(entry_serves(), served);
    }
    by_word += entry_serves() ? 1 : 0;
    region.entry->close();
    ASSERT_FALSE(entry_serves() || region.serves(transfer));
  }
  EXPECT_GT(by_word, 500U);
}

TEST_F(Structure, ChangedRangesAreExactAndAFullInboxLosesNothing) {
  Pool<RangeSet::Piece> pool(arena);
  ChangedRanges set(pool);
  const auto inbox = std::make_unique<Inbox>();
  std::vector<Range> changes;
  for (uintptr_t at = 0; changes.size() < 5'000; at = changes.back().end) {
    at += 1 + below(size_t{1} << 34);
    set.add(changes.emplace_back(Range{at, at + 1 + below(1 << 20)}));
    inbox->push({changes.back()});
  }
  std::vector<Range> taken(changes.size() + 1);
  uintptr_t cursor = 0;
  ASSERT_EQ(set.take(cursor, std::span(taken).first(100)), 100U);
  set.add({0, 1});  // behind the cursor, so it is for the next drain
  taken.resize(100 + set.take(cursor, std::span(taken).subspan(100)));
  EXPECT_EQ(taken, changes);
  cursor = 0;
  EXPECT_EQ(set.take(cursor, taken), 1U);

  std::vector<Range> report;
  inbox->drain([&](const Change& change) { report.push_back(change.range); });
  for (const Range change : changes)
    ASSERT_TRUE(std::ranges::any_of(report, [&](Range wide) { return wide.contains(change); }));
}

}  // namespace
}  // namespace pindown::detail
