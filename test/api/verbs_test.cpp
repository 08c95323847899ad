// Real verbs, on whatever device there is. The guest has Soft-RoCE.
#include <dlfcn.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <fstream>

#include "support/with_verbs.hpp"

namespace {
size_t registrations = 0;
}

// Every registration that the library makes passes through here.
extern "C" ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  static const auto real =
      reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(dlsym(RTLD_NEXT, "ibv_reg_mr_iova2"));
  ++registrations;
  return real(pd, addr, length, iova, access);
}

namespace pindown::test {
namespace {

constexpr size_t kSize = 64 << 10;

// A buffer, and a way to give it new pages at the same address.
class Buffer {
 public:
  explicit Buffer(std::string_view change) : change_(change) {}

  [[nodiscard]] std::span<char> bytes() const {
    return {change_ == "free" ? block_.get() : pages_.at(), kSize};
  }
  void change() {
    if (change_ == "munmap") pages_.unmap_and_refill(0, kSize / kPage);
    if (change_ == "raw_madvise") inline_syscall(SYS_madvise, pages_.at(), kSize, MADV_DONTNEED);
    if (change_ != "free") return;
    const auto before = reinterpret_cast<uintptr_t>(block_.get());
    block_.reset();
    block_.reset(allocate());
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block_.get()), before);
  }

 private:
  static char* allocate() { return static_cast<char*>(std::malloc(40 << 20)); }

  std::string_view change_;
  Pages pages_{kSize / kPage};
  std::unique_ptr<char, void (*)(void*)> block_{allocate(), std::free};
};

using Case = std::tuple<const char*, const char*, bool, pindown_monitor_kind>;
class VerbsTransfer : public WithVerbs, public testing::WithParamInterface<Case> {};

TEST_P(VerbsTransfer, CarriesTheRightBytesAndHitsMakeNoCall) {
  const auto [operation, change, own_iova, monitor] = GetParam();
  if (const char* reason = why_not(monitor)) GTEST_SKIP() << reason;
  Cache cache(queues().pd(), {monitor});
  Buffer source(change);
  Buffer target(change);
  const auto place = [own = own_iova](const Buffer& buffer, uint64_t iova) {
    return own ? Placement{iova + reinterpret_cast<uintptr_t>(buffer.bytes().data()) % kPage} : Placement{};
  };
  for (char round = 0; round < 9; ++round) {
    std::ranges::fill(source.bytes(), round + 1);
    std::ranges::fill(target.bytes(), 0);
    const size_t before = registrations;
    transfer(operation, cache.acquire(source.bytes(), Access::remote_read, place(source, 0)),
             cache.acquire(target.bytes(), kWrite | Access::remote_write, place(target, 0x100000)));
    EXPECT_TRUE(std::ranges::equal(source.bytes(), target.bytes()));
    EXPECT_EQ(registrations - before, round % 3 == 0 ? 2U : 0U);
    if (round % 3 != 2) continue;
    source.change();
    target.change();
  }
}

INSTANTIATE_TEST_SUITE_P(Verbs, VerbsTransfer,
                         testing::Combine(testing::Values("write", "read", "send"),
                                          testing::Values("munmap", "free", "raw_madvise"), testing::Bool(),
                                          testing::Values(PINDOWN_MONITOR_HYBRID, PINDOWN_MONITOR_MODULE)),
                         [](const auto& test) {
                           const Case& of = test.param;
                           return std::string(std::get<0>(of)) + "_" + std::get<1>(of) +
                                  (std::get<2>(of) ? "_iova_" : "_") + pindown_monitor_name(std::get<3>(of));
                         });

using Verbs = WithVerbs;

TEST_F(Verbs, ReadOnlyMemoryRegistersWithReadRights) {
  Cache cache(queues().pd());
  const Pages pages(4);
  std::ranges::fill(pages.span(2, 2), 'r');
  mprotect(pages.at(2), 2 * kPage, PROT_READ);
  const Registration target = cache.acquire(pages.span(0, 2), Access::remote_write);
  transfer("write", cache.acquire(pages.span(2, 2), kRead), target);
  EXPECT_EQ(*pages.at(1), 'r');
  EXPECT_TRUE(cache.acquire(pages.all(), kRead));
  pindown_region* region = nullptr;
  EXPECT_TRUE(refused(pindown_acquire(cache.get(), pages.at(2), 1, PINDOWN_ACCESS_LOCAL_WRITE, &region),
                      EFAULT, "cannot register"));
}

TEST_F(Verbs, EvictsAtTheLimitOfTheRdmaCgroup) {
  if (access("/run/job", F_OK) != 0) GTEST_SKIP() << "it changes cgroups, so it runs only in the guest";
  in_child([] {
    const std::string groups = "/sys/fs/cgroup/";
    ASSERT_EQ(mount("none", groups.c_str(), "cgroup2", 0, nullptr), 0);
    ASSERT_EQ(mkdir((groups + "few").c_str(), 0755), 0);
    ASSERT_TRUE(std::ofstream(groups + "cgroup.subtree_control") << "+rdma" << std::flush);
    ASSERT_TRUE(std::ofstream(groups + "few/rdma.max") << "rxe0 hca_object=16" << std::flush);
    ASSERT_TRUE(std::ofstream(groups + "few/cgroup.procs") << getpid() << std::flush);
    const auto channel = loopback::open();
    Cache cache(channel->backend());
    const Pages pages(64);
    for (size_t page = 0; page < 64; page += 2) EXPECT_TRUE(sends_fresh(cache, *channel, pages.span(page)));
    EXPECT_GE(cache.stats().evictions, 16U);

    std::vector<Registration> held;
    std::error_code error;
    for (size_t page = 0; page < 64 && !error; page += 2)
      held.push_back(cache.acquire(pages.span(page), kWrite, error));
    EXPECT_TRUE(refused(-error.value(), ENOSPC, "rdma.max"));
  });
}

// ibv_fork_init must come before a process's first registration, so this runs in a process of its own.
TEST_F(Verbs, WithForkInitNothingIsKeptAndAChildReadsTheNeighbours) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto scenario = [this] {
    ASSERT_EQ(ibv_fork_init(), 0);
    Cache cache(queues().pd());
    const Pages pages(3);
    pages.at()[0] = 'n';
    for (int round = 0; round < 2; ++round) {
      EXPECT_FALSE(hits(cache, {pages.at() + 100, kPage}));
      pages.unmap_and_refill(1);
    }
    // A recent libibverbs ignores the call on a kernel that does not need it.
    ibv_mr* plain = ibv_reg_mr(queues().pd(), pages.at(2), kPage, 0);
    const std::string seen =
        in_child([&] { std::fputs(msync(pages.at(2), kPage, MS_ASYNC) != 0 ? "hidden" : "", stderr); });
    ASSERT_EQ(ibv_dereg_mr(plain), 0);
    const char* reason = cache.stats().uncached_reason;
    EXPECT_EQ(reason != nullptr && std::strstr(reason, "ibv_fork_init") != nullptr, seen == "hidden");
    in_child([&] { EXPECT_EQ(pages.at()[0], 'n'); });
  };
  EXPECT_EXIT((scenario(), _exit(HasFailure() ? 1 : 0)), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace pindown::test
