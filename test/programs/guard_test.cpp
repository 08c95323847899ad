// The guard of UCX's own cache, with no RDMA. It runs under `pindown run`, with PINDOWN_UCX=guard.
#include <dlfcn.h>
#include <sys/auxv.h>
#include <uct/api/uct.h>
extern "C" {
#include <ucm/api/ucm.h>
#include <ucs/memory/rcache.h>
}

#include "support/support.hpp"

namespace {

std::function<void()> during_next_lookup;

}  // namespace

// It comes before the guard, so a test can step in after UCX has looked at its queue of unmaps.
extern "C" ucs_pgt_region_t* ucs_pgtable_lookup(const ucs_pgtable_t* table, ucs_pgt_addr_t address) {
  const auto real = reinterpret_cast<decltype(&ucs_pgtable_lookup)>(dlsym(RTLD_NEXT, __func__));
  if (const auto step_in = std::exchange(during_next_lookup, nullptr)) step_in();
  return real(table, address);
}

namespace pindown::test {
namespace {

// UCX's own hooks see no raw call.
void discard_unseen(const Pages& pages) { inline_syscall(SYS_madvise, pages.at(), kPage, MADV_DONTNEED); }

// A cache of UCX's, over a backend that counts.
class Guard : public testing::Test {
 protected:
  void SetUp() override {
    uct_component_h* list = nullptr;
    unsigned count = 0;
    ASSERT_EQ(uct_query_components(&list, &count), UCS_OK);  // the guard begins here
    uct_release_component_list(list);
    cache = create();
  }
  void TearDown() override { ucs_rcache_destroy(cache); }

  ucs_rcache_t* create() {
    static ucs_rcache_ops_t ops{};
    ops.mem_reg = [](void* self, ucs_rcache_t*, void*, ucs_rcache_region_t*, uint16_t) {
      ++static_cast<Guard*>(self)->registrations;
      return UCS_OK;
    };
    ops.mem_dereg = [](void* self, ucs_rcache_t*, ucs_rcache_region_t*) {
      ++static_cast<Guard*>(self)->ended;
    };
    ops.dump_region = [](void*, ucs_rcache_t*, ucs_rcache_region_t*, char* text, size_t) { *text = 0; };
    ucs_rcache_params_t params{};
#if defined(NEWEST_UCX)
    ops.merge = [](void*, ucs_rcache_t*, void*, ucs_rcache_region_t*){};
    params.flags = UCS_RCACHE_FLAG_NEED_LRU_LOCK;
#else
    params.alignment = UCS_PGT_ADDR_ALIGN;
    params.max_alignment = kPage;
#endif
    params.region_struct_size = sizeof(ucs_rcache_region_t);
    params.ucm_events = UCM_EVENT_VM_UNMAPPED;
    params.ucm_event_priority = 1000;
    params.ops = &ops;
    params.context = this;
    params.max_regions = params.max_size = params.max_unreleased = SIZE_MAX;
    ucs_rcache_t* made = nullptr;
    EXPECT_EQ(ucs_rcache_create(&params, "test", nullptr, &made), UCS_OK);
    return made;
  }
  static void use(ucs_rcache_t* in, const Pages& used) { use(in, used.at(), kPage); }
  static void use(ucs_rcache_t* in, void* address, size_t length) {
    ucs_rcache_region_t* region = nullptr;
#if defined(NEWEST_UCX)
    EXPECT_EQ(ucs_rcache_get(in, address, length, UCS_PGT_ADDR_ALIGN, PROT_READ, nullptr, &region), UCS_OK);
#else
    EXPECT_EQ(ucs_rcache_get(in, address, length, PROT_READ, nullptr, &region), UCS_OK);
#endif
    ucs_rcache_region_put(in, region);
  }
  bool hits(const Pages& used) {
    const int before = registrations;
    use(cache, used);
    return registrations == before;
  }

  const Pages pages{1};
  const Pages other{1};
  int registrations = 0;
  std::atomic<int> ended = 0;
  ucs_rcache_t* cache = nullptr;
};

TEST_F(Guard, HitsUntilAChangeThatUcxDoesNotSee) {
  for (int round = 0; round < 3; ++round) {
    EXPECT_FALSE(hits(pages));
    EXPECT_TRUE(hits(pages));
    discard_unseen(pages);
  }
}

TEST_F(Guard, AnotherThreadsFetchBetweenTheQueueAndTheTableGivesNoStaleHit) {
  hits(pages);
  ucs_rcache_t* second = create();
  during_next_lookup = [&] {
    discard_unseen(pages);
    // This thread has UCX's lock for reading, so the other's fetch leaves the change in UCX's queue.
    std::jthread([&] { use(second, other); }).join();
    registrations = 0;
  };
  use(cache, pages);
  EXPECT_EQ(registrations, 1);
  ucs_rcache_destroy(second);
}

TEST_F(Guard, GetThatSkipsTheTableGivesNoStaleHit) {
  hits(pages);
  during_next_lookup = [&] { ucm_vm_munmap(other.at(), kPage); };  // it stays in the queue
  EXPECT_TRUE(hits(pages));
  discard_unseen(pages);
  EXPECT_FALSE(hits(pages));
}

TEST_F(Guard, MemoryThatCannotBeWatchedServesOnceAndDeviceMemoryIsLeftToUcx) {
  const Pages& unwatchable = unwatchable_page();
  const Pages device(1, PROT_NONE);
  for (const Pages* used : {&unwatchable, &device}) hits(*used);
  EXPECT_EQ(hits(unwatchable), have_module());
  EXPECT_TRUE(hits(device));
}

// The vDSO is special and can be read, as a GPU's memory behind a large BAR can.
TEST_F(Guard, ReadableMappingOfADeviceIsLeftToUcx) {
  for (int round = 0; round < 3; ++round) use(cache, reinterpret_cast<void*>(getauxval(AT_SYSINFO_EHDR)), 64);
  EXPECT_EQ(registrations, 1);
}

TEST_F(Guard, FreedMemoryIsUnpinnedWithNoFurtherCall) {
  {
    const Pages large((16 << 20) / kPage);
    use(cache, large.at(), large.all().size());
  }
  EXPECT_TRUE(eventually([&] { return ended == 1; }));
}

TEST_F(Guard, EachOfHundredsOfCachesIsGuarded) {
  std::vector<ucs_rcache_t*> more(200);
  for (ucs_rcache_t*& one : more) use(one = create(), pages);
  discard_unseen(pages);
  registrations = 0;
  for (ucs_rcache_t* one : more) use(one, pages), use(one, pages);
  EXPECT_EQ(registrations, more.size());
  std::ranges::for_each(more, ucs_rcache_destroy);
}

TEST_F(Guard, SharedMemoryHitsUntilAnotherProcessChangesIt) {
  const Pages shared(1, kReadWrite, MAP_SHARED | MAP_ANONYMOUS);
  for (int round = 0; round < 3; ++round) {
    EXPECT_FALSE(hits(shared));
    EXPECT_TRUE(hits(shared));
    in_child([&] { madvise(shared.at(), kPage, MADV_REMOVE); });
  }
}

TEST_F(Guard, CachesComeAndGoAndAChildGuardsItsOwn) {
  for (int round = 0; round < 100; ++round) ucs_rcache_destroy(std::exchange(cache, create()));
  const auto is_guarded = [&] {
    hits(pages);
    EXPECT_TRUE(hits(pages));
    discard_unseen(pages);
    EXPECT_FALSE(hits(pages));
  };
  is_guarded();
  in_child([&] {
    cache = create();
    is_guarded();
  });
  EXPECT_TRUE(hits(pages));
}

}  // namespace
}  // namespace pindown::test
