// The arithmetic of limits and shares, and the files that give a cgroup's limit.
#include <filesystem>
#include <fstream>

#include "config/system_limits.hpp"
#include "rcache/budget/cache_budget.hpp"
#include "support/support.hpp"

namespace pindown::detail {
namespace {

using enum Limit::Kind;

TEST(Limit, OnlySoftOnesKeepAReserveForIdleRegions) {
  EXPECT_TRUE((Limit{hard, 80, 10}.allows(80, 0, 5)));
  EXPECT_FALSE((Limit{hard, 80, 10}.allows(105, 0, 5)));
  EXPECT_TRUE((Limit{soft, 80, 10}.allows(110, 5, 5)));
  EXPECT_FALSE((Limit{soft, 80, 10}.allows(111, 6, 5)));
  // Evicting the idle regions would meet the limit.
  EXPECT_FALSE((Limit{soft, 80, 10}.allows(83, 4, 5)));
  EXPECT_TRUE((Limit{automatic, 80, 10}.allows(83, 4, 5)));
}

struct Donor final : ProcessBudget::Member {
  Amount give_up(const Demand& demand) noexcept override {
    ++asked;
    const uint64_t given = std::min(idle, demand.amount.bytes);
    idle -= given;
    return {given, 0};
  }
  void shrink_to_share() noexcept override {}
  void yield(Range /*pages*/) noexcept override {}
  uint64_t bytes_out_of_reach() noexcept override { return idle; }

  uint64_t idle = 10;
  int asked = 0;
};

TEST(ProcessBudget, PooledCachesShareWhatTheOthersPartsLeave) {
  ProcessBudget process;
  std::array<Donor, 3> caches;
  const ProcessBudget::Terms pooled{{900, 0}, true};
  const ProcessBudget::Terms apart{{900, 0}, false};
  process.join(caches[0], pooled);
  process.join(caches[1], pooled);
  EXPECT_EQ(process.share(pooled, 0).ceiling, 900U);
  process.join(caches[2], apart);
  process.charge(pooled, 500);
  EXPECT_EQ(process.share(apart, 0).now, 300U);
  EXPECT_EQ(process.share(pooled, 0).now, 100U);
  EXPECT_EQ(process.share(pooled, 500).now, 600U);
  process.leave(caches[2], apart);
  EXPECT_EQ(process.share(pooled, 0).now, 400U);
}

TEST(ProcessBudget, UsersLimitBindsOnlyTheCachesThatAreChargedToIt) {
  ProcessBudget process;
  std::array<Donor, 2> caches;
  const ProcessBudget::Terms verbs{{800, 0}, true};
  const ProcessBudget::Terms ring{{800, 200}, true};
  process.join(caches[0], verbs);
  process.join(caches[1], ring);
  process.charge(verbs, 500);
  EXPECT_EQ(process.share(ring, 0).now, 200U);
  EXPECT_TRUE(process.share(ring, 0).user_account_binds);
  process.charge(verbs, 200);
  EXPECT_EQ(process.share(ring, 0).now, 100U);
  EXPECT_FALSE(process.share(ring, 0).user_account_binds);
}

TEST(ProcessBudget, AsksOthersInTurnAndStopsWhenItHasEnough) {
  ProcessBudget process;
  std::array<Donor, 4> caches;
  for (Donor& cache : caches) process.join(cache, {});
  EXPECT_EQ(process.ask_others(caches[0], {Demand::Cause::over_budget, {15, 0}}).bytes, 15U);
  EXPECT_EQ(process.bytes_out_of_reach(caches[0]), 15U);
  for (int i = 0; i < 4; ++i) process.ask_others(caches[0], {Demand::Cause::over_budget, {1, 0}}, 1);
  EXPECT_EQ(caches[0].asked, 0);
  EXPECT_EQ(caches[1].asked + caches[2].asked + caches[3].asked, 6);
  EXPECT_GT(caches[3].asked, 0);
}

class Cgroups : public testing::Test {
 protected:
  ~Cgroups() override {
    std::error_code ignored;
    remove_all(root_, ignored);
  }

  void write(const char* file, const char* text) {
    create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text << '\n';
  }
  uint64_t limit_for(const char* membership) {
    write("membership", membership);
    return cgroup_memory_limit(cgroup_memory_limits(root_ / "membership", root_));
  }

 private:
  const std::filesystem::path root_ = testing::TempDir() + "cgroups" + std::to_string(getpid());
};

TEST_F(Cgroups, LowestLimitOfAnyAncestorCounts) {
  write("job/memory.max", "5000");
  write("job/step/memory.max", "max");
  write("memory/old/memory.limit_in_bytes", "3000");
  EXPECT_EQ(limit_for("0::/job/step"), 5000U);
  EXPECT_EQ(limit_for("3:cpu:/job\n2:memory:/old"), 3000U);
  EXPECT_EQ(limit_for("0::/other"), UINT64_MAX);
  EXPECT_EQ(cgroup_memory_limit(cgroup_memory_limits("/absent")), UINT64_MAX);
}

TEST_F(Cgroups, ContainersLimitIsAtTheRootOfTheMount) {
  write("memory.max", "128");
  write("init.scope/memory.max", "max");
  for (const char* membership : {"0::/", "0::/init.scope", "0::/../outside"})
    EXPECT_EQ(limit_for(membership), 128U);
}

TEST_F(Cgroups, MemoryHighCounts) {
  write("job/memory.max", "5000");
  write("job/memory.high", "4000");
  EXPECT_EQ(limit_for("0::/job"), 4000U);
}

TEST_F(Cgroups, DockerMountsOnlyItsOwnPartOfVersion1) {
  write("memory/memory.limit_in_bytes", "700");
  write("memory/inner/memory.limit_in_bytes", "600");
  EXPECT_EQ(limit_for("4:memory:/docker/0123abc"), 700U);
  EXPECT_EQ(limit_for("4:memory:/docker/0123abc/inner"), 600U);
}

TEST_F(Cgroups, MemoryMayShareItsHierarchy) {
  write("cpu,memory/job/memory.limit_in_bytes", "900");
  write("memory/linked/memory.limit_in_bytes", "800");
  EXPECT_EQ(limit_for("4:cpu,memory:/job"), 900U);
  EXPECT_EQ(limit_for("4:memory,hugetlb:/linked"), 800U);
  EXPECT_EQ(limit_for("4:name=memory2:/linked"), UINT64_MAX);
}

}  // namespace
}  // namespace pindown::detail
