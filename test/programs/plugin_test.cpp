// The plugins' contracts, with no RDMA. It runs under `pindown run`, with PINDOWN_UCX_SELF set.
#include <mpi.h>
#include <ucp/api/ucp.h>

#include <climits>

#include "plugin/ompi/layout.hpp"
#include "plugin/ucx/layout.hpp"
#include "support/failing_new.hpp"
#include "support/stand_in_gpu.hpp"
#include "support/support.hpp"

extern "C" ucs_status_t uct_md_mem_dereg_v2(uct_md_h md, const pindown::ucx::DeregParams* params);

namespace pindown::test {
namespace {

Stats totals() {
  auto stats = internal::sized<Stats>();
  internal::check(pindown_process_stats(&stats));
  return stats;
}

class UcxPlugin : public testing::Test {
 protected:
  void SetUp() override { open(); }
  void open() {
    uct_component_h* list = nullptr;
    unsigned count = 0;
    ASSERT_EQ(uct_query_components(&list, &count), UCS_OK);
    for (uct_component_h component : std::span(list, count)) {
      if (std::string_view(reinterpret_cast<ucx::Component*>(component)->name.data()) != "self") continue;
      uct_md_config_t* config = nullptr;
      ASSERT_EQ(uct_md_config_read(component, nullptr, nullptr, &config), UCS_OK);
      ASSERT_EQ(uct_md_open(component, "self", config, &md), UCS_OK);
      uct_config_release(config);
    }
    uct_release_component_list(list);
  }
  void TearDown() override {
    uct_md_close(md);
    EXPECT_EQ(totals().regions, 0U);
  }

  void* map(unsigned flags) {
    void* memh = nullptr;
    EXPECT_EQ(uct_md_mem_reg(md, pages.at(), kPage, flags, &memh), UCS_OK);
    return memh;
  }
  bool is_hit(unsigned flags) {
    const uint64_t before = totals().hits;
    EXPECT_EQ(uct_md_mem_dereg(md, map(flags)), UCS_OK);
    return totals().hits > before;
  }

  const Pages pages{1};
  uct_md_h md = nullptr;
};

TEST_F(UcxPlugin, FlagsAndRightsArePartOfAHit) {
  EXPECT_FALSE(is_hit(UCT_MD_MEM_ACCESS_RMA));
  EXPECT_TRUE(is_hit(UCT_MD_MEM_ACCESS_REMOTE_GET | UCT_MD_MEM_FLAG_HIDE_ERRORS));
  EXPECT_FALSE(is_hit(UCT_MD_MEM_ACCESS_ALL));
  EXPECT_FALSE(is_hit(UCT_MD_MEM_ACCESS_ALL | UCT_MD_MEM_FLAG_NONBLOCK));
  EXPECT_TRUE(is_hit(UCT_MD_MEM_ACCESS_RMA));
  pages.discard(0);
  EXPECT_FALSE(is_hit(UCT_MD_MEM_ACCESS_RMA));
}

TEST_F(UcxPlugin, FreedMemoryIsUnpinnedWithNoFurtherCall) {
  is_hit(UCT_MD_MEM_ACCESS_RMA);
  pages.discard(0);
  EXPECT_TRUE(eventually([] { return totals().regions == 0; }));
}

TEST_F(UcxPlugin, ForkEndsLargeRegionsAndKeepsSmallOnes) {
  const Pages large((1 << 20) / kPage);
  void* memh = nullptr;
  ASSERT_EQ(uct_md_mem_reg(md, large.at(), large.all().size(), UCT_MD_MEM_ACCESS_RMA, &memh), UCS_OK);
  uct_md_mem_dereg(md, memh);
  is_hit(UCT_MD_MEM_ACCESS_RMA);
  in_child([] {});
  EXPECT_EQ(totals().bytes, kPage);
  EXPECT_TRUE(is_hit(UCT_MD_MEM_ACCESS_RMA));
}

// The `self` domain brings no page in, as one with on-demand paging would not.
TEST_F(UcxPlugin, NonblockingRegistrationThatPinsNothingIsNotCharged) {
  EXPECT_FALSE(is_hit(UCT_MD_MEM_ACCESS_RMA | UCT_MD_MEM_FLAG_NONBLOCK));
  EXPECT_TRUE(is_hit(UCT_MD_MEM_ACCESS_RMA | UCT_MD_MEM_FLAG_NONBLOCK));
  EXPECT_EQ(std::pair(totals().regions, totals().bytes), std::pair(uint64_t{1}, uint64_t{0}));
}

// Only a sanitizer's build shares its `new` with the plugins.
#if SANITIZED
TEST_F(UcxPlugin, NoExceptionReachesUcxWhenMemoryRunsOut) {
  uct_completion_t completion{[](uct_completion_t*) {}, INT_MAX, UCS_OK};
  const int allocations = fail_each_allocation([&] {
    uct_md_close(md);
    open();
    ucx::DeregParams params{
        ucx::DeregParams::kMemh | ucx::DeregParams::kFlags | ucx::DeregParams::kCompletion,
        ucx::DeregParams::kInvalidate, map(UCT_MD_MEM_ACCESS_RMA), &completion};
    // Where the plugin had no memory to start, the domain is UCX's own, and may refuse to invalidate.
    if (uct_md_mem_dereg_v2(md, &params) != UCS_OK) uct_md_mem_dereg(md, params.memh);
  });
  EXPECT_GT(allocations, 3);
}
#endif

// It prints, so the system tests run it by name.
TEST_F(UcxPlugin, DISABLED_SharedMemoryBecomesCostly) {
  const Pages& shared = unwatchable_page();
  for (int use = 0; use < 3000; ++use) {
    void* memh = nullptr;
    ASSERT_EQ(uct_md_mem_reg(md, shared.at(), kPage, UCT_MD_MEM_ACCESS_RMA, &memh), UCS_OK);
    uct_md_mem_dereg(md, memh);
  }
}

// They are more than the table that needs no lock has room for.
TEST_F(UcxPlugin, EachOfManyHandlesEndsItsOwnHold) {
  constexpr size_t kHandles = 6'000;
  const Pages many(2 * kHandles);
  std::vector<void*> handles(kHandles);
  for (int round = 0; round < 2; ++round) {
    for (size_t i = 0; i < kHandles; ++i)
      ASSERT_EQ(uct_md_mem_reg(md, many.at(2 * i), kPage, UCT_MD_MEM_ACCESS_RMA, &handles[i]), UCS_OK);
    many.discard(0, 2 * kHandles);
    is_hit(UCT_MD_MEM_ACCESS_RMA);  // so that the cache sees the change
    for (void* handle : handles) {
      const uint64_t before = totals().regions;
      ASSERT_EQ(uct_md_mem_dereg(md, handle), UCS_OK);
      ASSERT_EQ(totals().regions, before - 1);
    }
  }
}

TEST_F(UcxPlugin, InvalidationCompletesAfterTheLastHolderIfUcxCanWait) {
  void* memh = map(UCT_MD_MEM_ACCESS_RMA);
  ASSERT_EQ(map(UCT_MD_MEM_ACCESS_RMA), memh);
  uct_completion_t done{[](uct_completion_t* self) { self->status = UCS_ERR_CANCELED; }, 1, UCS_OK};
  using Params = ucx::DeregParams;
  const Params params{Params::kMemh | Params::kFlags | Params::kCompletion, Params::kInvalidate, memh, &done};
  EXPECT_EQ(uct_md_mem_dereg_v2(md, &params), UCS_OK);
  EXPECT_FALSE(is_hit(UCT_MD_MEM_ACCESS_RMA));
  EXPECT_EQ(done.count, std::string_view(ucp_get_version_string()).starts_with("1.13") ? 1 : 0);
  EXPECT_EQ(uct_md_mem_dereg(md, memh), UCS_OK);
  EXPECT_EQ(done.status, UCS_ERR_CANCELED);
}

TEST_F(UcxPlugin, DmabufAndDeviceMemoryPassThrough) {
  using Params = ucx::RegParams;
  const auto reg = reinterpret_cast<ucs_status_t (*)(uct_md_h, void*, size_t, const Params*, void**)>(
      dlsym(RTLD_DEFAULT, "uct_md_mem_reg_v2"));
  if (reg == nullptr) GTEST_SKIP() << "UCX 1.13 has no such parameters";
  const uint64_t misses = totals().misses;
  for (const uint64_t field : {Params::kDmabufFd, Params::kMemoryType}) {
    const Params params{Params::kFlags | field, UCT_MD_MEM_ACCESS_RMA, 0, 0, 1};
    void* memh = nullptr;
    ASSERT_EQ(reg(md, pages.at(), kPage, &params, &memh), UCS_OK);
    EXPECT_EQ(uct_md_mem_dereg(md, memh), UCS_OK);
  }
  EXPECT_EQ(totals().misses, misses);
}

// Plays a BTL that has room for two registrations.
class OmpiPlugin : public testing::Test {
 protected:
  using Registration = ompi::Registration;

  static void SetUpTestSuite() {
    MPI_Init(nullptr, nullptr);
    OPAL_SYMBOL(mca_base_framework_open)(OPAL_SYMBOL(opal_rcache_base_framework), MCA_BASE_OPEN_DEFAULT);
  }
  static void TearDownTestSuite() { MPI_Finalize(); }

  mca_rcache_base_module_t* create() {
    mca_rcache_base_resources_t resources{name.data(), this, ompi::registration_size() + 64,
                                          [](void* self, void* base, size_t size, Registration* made) -> int {
                                            EXPECT_EQ(made->base, base);
                                            EXPECT_EQ(made->bound, made->base + size - 1);
                                            EXPECT_EQ(made->ref_count, 1);
                                            auto& btl = *static_cast<OmpiPlugin*>(self);
                                            errno = btl.failure;
                                            return btl.live == 2 || btl.failure != 0
                                                       ? OPAL_ERR_OUT_OF_RESOURCE
                                                       : (++btl.live, ++btl.pins, OPAL_SUCCESS);
                                          },
                                          [](void* self, Registration*) -> int {
                                            return --static_cast<OmpiPlugin*>(self)->live, OPAL_SUCCESS;
                                          }};
    return OPAL_SYMBOL(mca_rcache_base_module_create)("grdma", nullptr, &resources);
  }
  void TearDown() override {
    OPAL_SYMBOL(mca_rcache_base_module_destroy)(module);
    EXPECT_EQ(live, 0);
  }

  Registration* hold(size_t page, uint32_t flags = 0, int32_t rights = MCA_RCACHE_ACCESS_REMOTE_READ) {
    Registration* held = nullptr;
    status = module->rcache_register(module, pages.at(page) + 10, 100, flags, rights, &held);
    return held;
  }
  bool is_hit(size_t page, uint32_t flags = 0, int32_t rights = MCA_RCACHE_ACCESS_REMOTE_READ) {
    const int before = pins;
    module->rcache_deregister(module, hold(page, flags, rights));
    return pins == before;
  }

  const Pages pages{8};
  std::string name = "test";
  int live = 0;
  int pins = 0;
  int status = 0;
  int failure = 0;  // an errno
  mca_rcache_base_module_t* module = create();
};

#if SANITIZED
TEST_F(OmpiPlugin, NoExceptionReachesOpenMpiWhenMemoryRunsOut) {
  const int allocations = fail_each_allocation([&] {
    OPAL_SYMBOL(mca_rcache_base_module_destroy)(module);
    module = nullptr;
    while (module == nullptr) module = create();
    is_hit(0);
  });
  EXPECT_GT(allocations, 3);
}
#endif

TEST_F(OmpiPlugin, FillsInTheRegistrationAndHonoursRights) {
  Registration* held = hold(1);
  EXPECT_EQ(held->rcache, module);
  EXPECT_EQ(held->base, static_cast<void*>(pages.at(1)));
  EXPECT_EQ(held->bound + 1, static_cast<void*>(pages.at(2)));
  EXPECT_EQ(ompi::access_flags_of(*held), MCA_RCACHE_ACCESS_REMOTE_READ);
  module->rcache_deregister(module, held);
  const uint64_t hits = totals().hits;
  EXPECT_TRUE(is_hit(1));
  EXPECT_EQ(totals().hits, hits + 1);
  EXPECT_FALSE(is_hit(1, 0, MCA_RCACHE_ACCESS_REMOTE_WRITE));
  EXPECT_FALSE(is_hit(1, MCA_RCACHE_FLAGS_SO_MEM));
}

TEST_F(OmpiPlugin, BypassAndPersistAreNotShared) {
  is_hit(0);
  for (const uint32_t flag : {uint32_t{MCA_RCACHE_FLAGS_CACHE_BYPASS}, uint32_t{MCA_RCACHE_FLAGS_PERSIST}}) {
    EXPECT_FALSE(is_hit(0, flag));
    EXPECT_EQ(live, 1);
  }
}

TEST_F(OmpiPlugin, AcceleratorMemoryIsKeptUntilItIsFreed) {
  const test::StandInGpu gpu;
  for (int round = 0; round < 2; ++round) {
    const std::span<char> buffer = gpu.allocate(4 * kPage);
    for (int use = 0; use < 3; ++use) {
      Registration* made = nullptr;
      ASSERT_EQ(module->rcache_register(module, buffer.data(), kPage, ompi::kAcceleratorMemory, 0, &made),
                OPAL_SUCCESS);
      module->rcache_deregister(module, made);
    }
    EXPECT_EQ(std::pair(pins, live), std::pair(round + 1, 1));
    gpu.free(buffer);
  }
}

TEST_F(OmpiPlugin, EvictsAndRetriesWhenTheBtlIsOutOfRoom) {
  for (const size_t page : {0, 2, 4}) EXPECT_FALSE(is_hit(page));
  const std::array held{hold(0), hold(2)};
  EXPECT_EQ(hold(6), nullptr);
  EXPECT_EQ(status, OPAL_ERR_OUT_OF_RESOURCE);
  EXPECT_FALSE(module->rcache_evict(module));
  for (Registration* one : held) module->rcache_deregister(module, one);
  EXPECT_TRUE(module->rcache_evict(module));
  EXPECT_EQ(live, 1);
}

TEST_F(OmpiPlugin, FailureThatIsNotForRoomEvictsNothing) {
  is_hit(0);
  failure = EFAULT;
  EXPECT_EQ(hold(2), nullptr);
  failure = 0;
  EXPECT_TRUE(is_hit(0));
}

TEST_F(OmpiPlugin, InvalidateRangeNeverFailsOrCallsTheBtl) {
  is_hit(0);
  Registration* held = hold(2);
  EXPECT_EQ(module->rcache_invalidate_range(module, pages.at(), 4 * kPage), OPAL_SUCCESS);
  EXPECT_EQ(live, 2);
  EXPECT_FALSE(is_hit(0));
  module->rcache_deregister(module, held);
  EXPECT_EQ(live, 1);
}

TEST_F(OmpiPlugin, ModulesShareNothingAndLeavePinnedIsHonoured) {
  is_hit(0);
  int& leave_pinned = *OPAL_SYMBOL(opal_leave_pinned);
  ASSERT_EQ(std::exchange(leave_pinned, 0), 1);
  mca_rcache_base_module_t* first = std::exchange(module, create());
  leave_pinned = 1;
  EXPECT_FALSE(is_hit(0));
  EXPECT_FALSE(is_hit(0));
  OPAL_SYMBOL(mca_rcache_base_module_destroy)(first);
}

}  // namespace
}  // namespace pindown::test
