// How the environment and a program's options meet.
#include <pindown/monitor.hpp>

#include "support/mock_backend.hpp"

namespace pindown::test {
namespace {

using Environment = WithMock;

TEST_F(Environment, ProgramCanRefuseAFlag) {
  in_child([&] {
    setenv("PINDOWN_KEEP_SHARED", "yes", 1);
    setenv("PINDOWN_MERGE_RIGHTS", "yes", 1);
    pindown_options options = Options().plain();
    ASSERT_EQ(pindown_options_set(&options, "PINDOWN_MERGE_RIGHTS", "no"), 0);
    ASSERT_EQ(pindown_options_resolve(&options), 0);
    EXPECT_EQ(options.flags, PINDOWN_KEEP_SHARED);
    options.flags_off = options.flags;
    EXPECT_TRUE(refused(pindown_options_resolve(&options), EINVAL, "both"));
    Cache careful(mock.backend(), {.monitor = PINDOWN_MONITOR_HYBRID, .flags_off = PINDOWN_KEEP_SHARED});
    const Pages shared(1, kReadWrite, MAP_SHARED | MAP_ANONYMOUS);
    EXPECT_TRUE(kept(careful, shared.all()));
    in_child([&] { madvise(shared.at(), kPage, MADV_REMOVE); });
    EXPECT_FALSE(hits(careful, shared.all()));
  });
}

TEST_F(Environment, GivesASoftBudgetAndAThreadToABackendThatAllowsOne) {
  in_child([&] {
    setenv("PINDOWN_SOFT_BUDGET", "on", 1);
    setenv("PINDOWN_PROGRESS_THREAD", "1", 1);
    const Pages pages(4);
    pindown_backend backend = mock.backend();
    Cache soft(backend, {.max_bytes = kPage});
    const size_t threads = threads_of(getpid()).size();
    EXPECT_TRUE(soft.acquire(pages.all(), kWrite));
    const Cache threadless(backend);
    EXPECT_EQ(threads_of(getpid()).size(), threads);
    backend.flags |= PINDOWN_BACKEND_UNPINS_ANYWHERE;
    Cache threaded(backend);
    hits(threaded, pages.all());
    pages.discard(0);
    EXPECT_TRUE(eventually([&] { return mock.live() == 0; }));
  });
}

TEST_F(Environment, BadSettingFailsOnlyTheCallsThatUseIt) {
  in_child([&] {
    setenv("PINDOWN_MAX_BYTES", "lots", 1);
    EXPECT_NO_THROW(Monitor());
    EXPECT_NO_THROW(Cache(mock.backend(), {.max_bytes = 1 << 20}));
    EXPECT_THROW(Cache{mock.backend()}, Error);
  });
}

TEST_F(Environment, UnknownNameWarnsOnce) {
  const std::string said = in_child([&] {
    setenv("PINDOWN_MAX_BYTE", "1G", 1);
    for (int round = 0; round < 2; ++round) EXPECT_NO_THROW(Cache{mock.backend()});
  });
  EXPECT_TRUE(said.starts_with(
      "pindown: PINDOWN_MAX_BYTE is not a setting; there are PINDOWN_MONITOR, PINDOWN_MAX_BYTES"))
      << said;
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
}

TEST_F(Environment, PercentageIsOfTheRanksShareOfMemory) {
  const auto bytes = [](const char* text, uint64_t ranks) {
    pindown_options options = Options{.local_ranks = ranks}.plain();
    EXPECT_EQ(pindown_options_set(&options, "PINDOWN_MAX_BYTES", text), 0);
    return options.max_bytes;
  };
  EXPECT_EQ(bytes("50%", 1), bytes("100 %", 2));
  EXPECT_LE(bytes("100%", 1), sysconf(_SC_PHYS_PAGES) * kPage);
}

}  // namespace
}  // namespace pindown::test
