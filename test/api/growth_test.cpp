// A watched mapping must still join its new neighbours, and give way to the program's own userfaultfd.
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

constexpr size_t kSteps = 50;

// Makes one page of a buffer, in some way that programs do.
struct Way {
  const char* name;
  void (*make)(char* page);
};
void map_fixed(char* page, int protection, int flags = 0) {
  ASSERT_EQ(mmap(page, kPage, protection, kAnonymous | MAP_NORESERVE | MAP_FIXED | flags, -1, 0), page);
}
const std::array kWays{
    Way{"mprotect", [](char* page) { mprotect(page, kPage, kReadWrite); }},
    Way{"map_fixed", [](char* page) { map_fixed(page, kReadWrite); }},
    Way{"map_populate", [](char* page) { map_fixed(page, kReadWrite, MAP_POPULATE); }},
    Way{"map_and_then_commit",
        [](char* page) { map_fixed(page, PROT_NONE), mprotect(page, kPage, kReadWrite); }},
    Way{"map_through_syscall",
        [](char* page) {
          syscall(SYS_mmap, page, kPage, kReadWrite, kAnonymous | MAP_NORESERVE | MAP_FIXED, -1L, 0L);
        }},
    Way{"unmap_and_map", [](char* page) { munmap(page, kPage), map_fixed(page, kReadWrite); }}};

class Growth : public WithMock, public testing::WithParamInterface<Way> {
 protected:
  void make_and_use(std::span<char> page) {
    GetParam().make(page.data());
    page[0] = 1;
    cache.acquire(page, kWrite).reset();
  }
};

TEST_P(Growth, BufferThatGrowsBothWaysStaysOneMapping) {
  const Pages reserved(2 * kSteps, PROT_NONE);
  for (size_t step = 0; step < kSteps; ++step) {
    make_and_use(reserved.span(kSteps + step));
    make_and_use(reserved.span(kSteps - step - 1));
  }
  EXPECT_EQ(count_mappings(reserved.all()), 1U);
  EXPECT_EQ(cache.stats().uncached, 0U);
  const Pages target(4 * kSteps);
  EXPECT_EQ(mremap(reserved.at(), reserved.all().size(), target.all().size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                   target.at()),
            target.at());
  map_fixed(reserved.at(), PROT_NONE);
}

TEST_P(Growth, PoolWhosePagesAreResetStaysOneMapping) {
  const Pages pool(2 * kSteps + 1);
  make_and_use(pool.span(0));
  for (size_t step = 1; step <= kSteps; ++step) {
    GetParam().make(pool.at(2 * step));
    *pool.at(2 * step) = 1;
  }
  EXPECT_EQ(count_mappings(pool.all()), 1U);
  EXPECT_TRUE(have_module() || hits(cache, pool.span(0)));  // the module reports a whole huge page at a split
}

INSTANTIATE_TEST_SUITE_P(Ways, Growth, testing::ValuesIn(kWays),
                         [](const auto& test) { return test.param.name; });

using Gap = WithMock;

TEST_F(Gap, FilledBetweenTwoMappingsJoinsTheLowerAsItWouldWithoutUs) {
  const Pages pages(5, PROT_NONE);
  munmap(pages.at(1), 3 * kPage);
  for (const size_t page : {1, 3}) map_fixed(pages.at(page), kReadWrite, MAP_POPULATE);
  hits(cache, pages.span(1));
  map_fixed(pages.at(2), kReadWrite);
  EXPECT_EQ(count_mappings(pages.span(1, 2)), 1U);
}

using Heap = WithMock;

TEST_F(Heap, GrowsWithNoNewMappings) {
  if (SANITIZED) GTEST_SKIP() << "a sanitizer's allocator maps memory in its own way";
  std::vector<std::vector<char>> blocks;
  const auto grow = [&] {
    for (int i = 0; i < 3000; ++i) cache.acquire(blocks.emplace_back(8192, 1), kWrite).reset();
  };
  const size_t before = count_mappings();
  grow();                     // by brk
  std::jthread(grow).join();  // by mprotect
  EXPECT_LT(count_mappings(), before + 30);
  EXPECT_EQ(cache.stats().uncached, 0U);
}

using OwnUserfaultfd = WithRealPins;

TEST_F(OwnUserfaultfd, GetsTheMemoryThatItAsksFor) {
  const Pages pages(8);
  const int own = open_userfaultfd();
  uffdio_api api{UFFD_API, 0, 0};
  ASSERT_EQ(ioctl(own, UFFDIO_API, &api), 0);
  ASSERT_TRUE(fresh(pages.span(0)));
  ASSERT_TRUE(fresh(pages.span(5)));

  uffdio_register half{{reinterpret_cast<uintptr_t>(pages.at(4)), 4 * kPage}, UFFDIO_REGISTER_MODE_WP, 0};
  ASSERT_EQ(ioctl(own, UFFDIO_REGISTER, &half), 0);
  EXPECT_TRUE(hits(cache, pages.span(0)));
  raw_syscall(SYS_madvise, pages.at(), 8 * kPage, MADV_DONTNEED);
  EXPECT_TRUE(fresh(pages.span(0)));
  EXPECT_TRUE(fresh(pages.span(5)));
  pages.discard(0, 8);
  EXPECT_TRUE(kernel_watches(pages.at(5))) << "the program's watch was ended";

  ASSERT_EQ(ioctl(own, UFFDIO_UNREGISTER, &half.range), 0);
  EXPECT_TRUE(fresh(pages.span(5)));
  EXPECT_TRUE(hits(cache, pages.span(5)));
  close(own);
}

}  // namespace
}  // namespace pindown::test
